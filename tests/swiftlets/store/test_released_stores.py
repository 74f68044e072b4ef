"""A store of each released format must open whole in every later release.

The folders in `released/` never change. For a new format, add one by running
`python -m tests.swiftlets.store.test_released_stores`.
"""

import shutil
import time
from pathlib import Path

import pika
import proton
import pytest
from proton.utils import BlockingConnection

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.store.layout import FORMAT

RELEASED = Path(__file__).with_name("released")
LOGIN = "keeper:kept-password@"
LARGE = bytes(range(256)) * 64
CENTURY_SECONDS = 100 * 365 * 86400


def urls(router):
    native = router.url.replace("//", f"//{LOGIN}")
    return native, native.replace("smqp:", "amqp:")


def write(data):
    options = {"admin_user": "keeper", "admin_password": "kept-password"}
    with parleymq.Router(data=data, store_segment_bytes=4096, **options) as router:
        native, amqp = urls(router)
        with pika.BlockingConnection(pika.URLParameters(amqp)) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.exchange_declare("events", "topic", durable=True)
            channel.queue_declare("mixed", durable=True, arguments={"x-max-length": 50})
            channel.queue_bind("mixed", "events", "order.#")
            properties = pika.BasicProperties(delivery_mode=2, headers={"n": 1})
            channel.basic_publish("events", "order.new", b"from 0-9-1", properties)
        connection = BlockingConnection(amqp, allowed_mechs="PLAIN")
        message = proton.Message("from 1.0", durable=True, properties={"n": 2})
        connection.create_sender("/queues/mixed").send(message)
        connection.close()
        with parleymq.connect(native) as connection:
            session = connection.session()
            session.send("mixed", {"from": "native"}, properties={"n": 3}, ttl=CENTURY_SECONDS)
            session.send("later", "not yet", delay=CENTURY_SECONDS)
            session.consumer("topic:news.*", durable="reader", selector="n > 1").close()
            session.send("topic:news.eu", "headline", properties={"n": 2})
            session.send("ranked", "low", priority=1)
            session.send("ranked", "high", priority=9)
            session.send("doomed", LARGE)
            with session.consumer("doomed") as consumer:
                consumer.receive(30).reject()
            with session.consumer("churn") as consumer:
                for _ in range(40):
                    session.send("churn", bytes(500))
                    consumer.receive(30).ack()
        with Admin(native) as admin:
            admin.create("/vhosts/shop")
            admin.create("/policies/short", pattern="^tmp", definition={"expires": 60000})
        # Until the cleaner has left a gap, so that a checkpoint is there too.
        while (Path(data) / "0000000004.segment").exists():
            time.sleep(0.1)


@pytest.mark.parametrize("name", [f"format-{number}" for number in range(1, FORMAT + 1)])
def test_a_released_store_opens_whole(name, tmp_path):
    with parleymq.Router(data=shutil.copytree(RELEASED / name, tmp_path / "data")) as router:
        native, amqp = urls(router)
        with pika.BlockingConnection(pika.URLParameters(amqp)) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.basic_publish("events", "order.late", b"bound", mandatory=True)
        with parleymq.connect(native) as connection:
            session = connection.session()
            assert [(m.body, m.properties.get("n")) for m in session.browse("mixed")] == [
                (b"from 0-9-1", 1),
                ("from 1.0", 2),
                ({"from": "native"}, 3),
                (b"bound", None),
            ]
            assert [message.body for message in session.browse("ranked")] == ["high", "low"]
            assert list(session.browse("churn")) == []
            reader = session.consumer("topic:news.*", durable="reader", selector="n > 1")
            assert reader.receive(30).body == "headline"
            # From format 2 on there is a dead letter that shares its body.
            dead = [] if name == "format-1" else [LARGE]
            assert [message.body for message in session.browse("dead-letters")] == dead
        with Admin(native) as admin:
            assert admin.get("/queues/later")["delayed"] == 1
            assert admin.get("/queues/mixed")["max_length"] == 50
            assert admin.get("/policies/short")["definition"] == {"expires": 60000}
            assert admin.get("/vhosts/shop")["name"] == "shop"


if __name__ == "__main__":
    folder = RELEASED / f"format-{FORMAT}"
    folder.mkdir(parents=True)
    write(folder)
    for path in folder.iterdir():
        if path.suffix != ".segment":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
