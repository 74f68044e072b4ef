"""What users of other brokers have reported, where AMQP 1.0 meets 0-9-1."""

import contextlib
import os

import pika
import proton
import pytest
from proton.utils import BlockingConnection

from tests.support.shovels import channel_of, fill, take

RESERVED = "x-parleymq-original"


@pytest.fixture
def amqp10(router):
    with contextlib.closing(BlockingConnection(router.amqp_url, timeout=30)) as connection:
        yield connection


def test_json_in_a_string_value_arrives_as_exactly_that_text(router, amqp10):
    text = '{"name": "Zoë"}'
    amqp10.create_sender("q").send(proton.Message(text, content_type="application/json"))
    ((_, properties, body),) = take(router, "q")
    assert (body, properties.content_type) == (text.encode(), "application/json")


def test_celerys_null_headers_can_be_reached(router, amqp10):
    fill(router, "q", [b""], headers={"eta": None, "timelimit": [None, None]})
    message = amqp10.create_receiver("q").receive()
    assert message.properties == {"eta": None}
    assert message.annotations == {"x-opt-header-timelimit": [None, None]}


def test_a_subject_can_be_read(router, amqp10):
    amqp10.create_sender("q").send(proton.Message(b"", subject="news"))
    assert take(router, "q")[0][1].type == "news"


def test_a_small_frame_limit_is_kept(router, amqp10):
    annotations = {proton.symbol("x-opt-jms-noise"): os.urandom(9000)}
    message = proton.Message({"n": 1}, annotations=annotations, properties={"a": "b"})
    amqp10.create_sender("q").send(message)
    parameters = pika.URLParameters(f"{router.amqp_url}/%2F?frame_max=8192")
    with pika.BlockingConnection(parameters) as connection:
        _, properties, body = connection.channel().basic_get("q")
    assert (body, properties.headers) == (b'{"n":1}', {"a": "b", RESERVED: "too-large"})


def test_a_dead_letter_of_amqp10_has_its_history_in_both(router, amqp10):
    arguments = {"x-message-ttl": 0, "x-dead-letter-exchange": "amq.fanout"}
    with channel_of(router) as channel:
        channel.queue_declare("q", arguments=arguments)
        for name in ("for091", "for10"):
            channel.queue_declare(name)
            channel.queue_bind(name, "amq.fanout")
    amqp10.create_sender("/queues/q").send(proton.Message("late"))
    (as_header,) = take(router, "for091", 1)[0][1].headers["x-death"]
    (as_annotation,) = amqp10.create_receiver("for10").receive().annotations["x-death"]
    for death in (as_header, as_annotation):
        assert (death["queue"], death["reason"], death["count"]) == ("q", "expired", 1)
