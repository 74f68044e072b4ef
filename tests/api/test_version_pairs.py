import datetime
import decimal
import itertools
import uuid

import pytest

import parleymq
from tests.support.stacks import VERSIONS

VALUES = {
    "none": None,
    "yes": True,
    "small": -1,
    "largest": 2**64 - 1,
    "huge": -(2**100),
    "real": 0.1,
    "text": "zürich \U0001f30d\0",
    "bytes": b"\0\xff",
    "when": datetime.datetime(2027, 1, 2, 3, 4, 5, 678901, datetime.UTC),
    "price": decimal.Decimal("19.990"),
    "id": uuid.UUID(int=7),
    "nested": {"list": [1, [2, {"three": None}]], 4: "number as key"},
}
BODIES = [b"", "", b"\0\xff" * 100_000, "text", [], {}, VALUES, *VALUES.values()]
OPTIONS = {
    "properties": VALUES,
    "persistent": False,
    "priority": 7,
    "message_id": uuid.UUID(int=1),
    "correlation_id": b"\xfe",
    "reply_to": "answers",
    "type": "order",
    "content_type": "application/x-order",
    "content_encoding": "identity",
    "app_id": "shop",
    "timestamp": 1_800_000_000.125,
}


@pytest.fixture(scope="module")
def url():
    with parleymq.Router() as router:
        yield router.url


@pytest.mark.parametrize(("sending", "receiving"), list(itertools.product(VERSIONS, repeat=2)))
def test_every_body_and_property_crosses_unchanged(url, sending, receiving):
    queue = f"from-{sending}-to-{receiving}"
    with parleymq.connect(url, version=sending) as connection:
        assert connection.version == sending
        producer = connection.session().producer(queue)
        producer.send_many(BODIES, ttl=1000, **OPTIONS)
        producer.send("plain")
    with parleymq.connect(url, version=receiving) as connection:
        assert connection.version == receiving
        consumer = connection.session().consumer(queue)
        for body in BODIES:
            message = consumer.receive(30)
            assert repr(message.body) == repr(body)
            assert repr({name: getattr(message, name) for name in OPTIONS}) == repr(OPTIONS)
            assert message.expires_at is not None
            assert (message.destination, message.redelivered) == (queue, False)
        plain = consumer.receive(30)
        assert (plain.body, plain.properties, plain.persistent) == ("plain", {}, True)
        assert (plain.priority, plain.expires_at, plain.reply_to) == (None, None, None)
