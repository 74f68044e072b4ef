import datetime
import decimal
import socket
import uuid
from unittest import mock

import pika
import proton
import pytest
from proton.utils import BlockingConnection

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed.managing import admin_command, admin_json
from testbed.proxy import DOWN, Proxy
from testbed.waiting import eventually


def causes(admin, queue="q"):
    return [each.cause for each in admin.why(queue)]


def fill(channel, count, body=b"x", **arguments):
    channel.queue_declare("q", durable=True, arguments=arguments)
    for _ in range(count):
        channel.basic_publish("", "q", body)
    channel.queue_declare("q", passive=True)


def numbered(session, count, queue="q"):
    session.producer(queue).send_many(
        parleymq.Outgoing(str(n), properties={"n": n}) for n in range(count)
    )


def test_why_an_empty_queue_and_one_with_no_consumer(admin, session):
    admin.create("/queues/q")
    assert causes(admin) == ["empty"]
    session.producer("q").send("x")
    assert causes(admin) == ["no consumer"]


def test_why_prefetch_full(admin, channel):
    fill(channel, 5)
    channel.basic_qos(prefetch_count=2)
    channel.basic_consume("q", print, consumer_tag="slow")
    eventually(lambda: causes(admin) == ["prefetch full"])
    assert "'slow' of 'guest' at 127.0.0.1:" in admin.why("q")[0].detail
    eventually(lambda: admin.list("/consumers")[0]["oldest_unacknowledged_ms"] > 0)
    (consumer,) = admin.list("/consumers")
    assert (consumer["credit"], consumer["unacknowledged"]) == (0, 2)
    assert socket.inet_aton(consumer["host"].partition(":")[0])
    (queue,) = admin.list("/queues")
    assert (queue["ready"], queue["unacknowledged"], queue["delayed"]) == (3, 2, 0)
    assert queue["oldest_ms"] >= consumer["oldest_unacknowledged_ms"]


def test_why_socket_not_read(router, admin, channel):
    fill(channel, 0)
    with Proxy(router.port, record=False) as proxy:
        stalled = pika.BlockingConnection(pika.URLParameters(proxy.amqp_url))
        stalled.channel().basic_consume("q", print, auto_ack=True)
        proxy.stall(DOWN)
        eventually(lambda: fill(channel, 8, bytes(2**20)) or causes(admin) == ["socket not read"])


def test_why_selector(admin, session):
    numbered(session, 3)
    assert session.consumer("q", selector="n > 5").receive(timeout=0.05) is None
    eventually(lambda: causes(admin) == ["selector"])
    assert "n > 5" in admin.why("q")[0].detail


def test_why_single_active_consumer(router, admin, channel):
    fill(channel, 5, **{"x-single-active-consumer": True})
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("q", print)
    channel.connection.channel().basic_consume("q", print)
    eventually(lambda: causes(admin) == ["single active consumer", "prefetch full"])


def test_why_redelivery_loop_until_it_ends(admin, channel):
    fill(channel, 0)
    for _ in range(20):
        channel.basic_publish("", "q", b"good")
        channel.basic_ack(eventually(lambda: channel.basic_get("q")[0]).delivery_tag)
    fill(channel, 1)
    deliveries = channel.consume("q")
    for _ in range(5):
        channel.basic_nack(next(deliveries)[0].delivery_tag)
    last = next(deliveries)[0]
    assert causes(admin) == ["redelivery loop"]
    channel.basic_ack(last.delivery_tag)
    fill(channel, 1)
    next(deliveries)
    assert causes(admin) == ["draining"]


def test_taking_a_message_to_look_at_it_is_no_redelivery_loop(admin, channel):
    fill(channel, 1)
    for _ in range(4):
        admin.run("/queues/q", "take")
    assert causes(admin) == ["no consumer"]


def test_why_dead_letters_are_lost_and_messages_dropped(admin, channel):
    def reject():
        fill(channel, 1)
        admin.run("/queues/q", "take", then="reject")

    fill(channel, 0)
    rules = {"dead-letter-exchange": "dlx", "dead-letter-routing-key": "dead"}
    admin.create("/policies/p", pattern="^q$", definition=rules)
    assert causes(admin) == ["dead letters lost"]
    reject()
    lost, dropping = admin.why("q")
    assert "'dlx' does not exist" in lost.detail
    assert (dropping.cause, dropping.detail[:10]) == ("dropping", "1 message ")
    admin.create("/exchanges/dlx")
    admin.create("/queues/dead")
    admin.create("/bindings", source="dlx", destination="dead", key="other")
    assert "key 'dead'" in admin.why("q")[0].detail
    admin.create("/bindings", source="dlx", destination="dead", key="dead")
    assert causes(admin) == ["dropping"]
    assert admin.run("/queues/q", "dead_letters")["queues"] == ["dead"]


def test_why_full(admin, channel):
    fill(channel, 2, **{"x-max-length": 2, "x-overflow": "reject-publish"})
    assert causes(admin) == ["no consumer", "full"]


def test_each_rule_says_where_it_comes_from(admin, channel):
    fill(channel, 0, **{"x-max-length": 50, "x-message-ttl": 1000})
    admin.create("/policies/p", pattern="q", definition={"max-length": 20, "expires": 10**9})
    admin.create("/operator_policies/o", pattern="q", definition={"expires": 10**8})
    admin.set("/queues/q", max_bytes=999)
    rows = admin.run("/queues/q", "rules")
    assert {row["rule"]: (row["value"], row["origin"], row["overrides"]) for row in rows} == {
        "max-length": (20, "policy p", ["argument: 50"]),
        "max-length-bytes": (999, "set on the queue", []),
        "message-ttl": (1000, "argument", []),
        "expires": (10**8, "operator policy o", [f"policy p: {10**9}"]),
        "consumer-timeout": (1_800_000, "default", []),
    }


def test_a_ref_means_one_message_or_none(admin, session):
    numbered(session, 4)
    admin.create("/queues/other")
    refs = [row["ref"] for row in admin.view("q")]
    admin.run("/queues/q", "discard", ref=refs[1])
    admin.run("/queues/q", "move", to="other", ref=refs[2])
    assert [row["body"] for row in admin.view("q")] == ["0", "3"]
    assert admin.run("/queues/q", "forms", ref=refs[3])[0]["body"] == "3"
    for command in ("discard", "forms", "view", "requeue"):
        with pytest.raises(parleymq.NotFound, match="no longer ready"):
            admin.run("/queues/q", command, ref=refs[1])


def test_text_is_cut_between_characters(admin, channel):
    fill(channel, 1, "日本語".encode())
    assert admin.run("/queues/q", "view", body_bytes=7)[0]["body"] == "日本".encode()


def test_why_no_credit(admin, router):
    connection = BlockingConnection(router.amqp_url, timeout=30)
    admin.create("/queues/q")
    connection.create_receiver("/queues/q", credit=0)
    with parleymq.connect(router.url) as native:
        native.session().send("q", "x")
    assert causes(admin) == ["no credit"]
    assert admin.list("/consumers")[0]["credit"] == 0
    connection.close()


def test_why_dead_letters_held(admin, channel):
    arguments = {"dead-letter-exchange": "none", "dead-letter-strategy": "at-least-once"}
    fill(channel, 1, **{f"x-{key}": value for key, value in arguments.items()})
    channel.basic_reject(channel.basic_get("q")[0].delivery_tag, requeue=False)
    eventually(lambda: causes(admin) == ["dead letters held"])


def test_why_delayed(admin, session):
    session.producer("q").send("later", delay=3600)
    assert causes(admin) == ["delayed"]
    assert admin.get("/queues/q")["delayed"] == 1


def test_why_reads_the_first_message_from_the_disk_only_once():
    with parleymq.Router(queues_memory_bytes=0) as router, Admin(router.url) as admin:
        admin.create("/queues/q")
        admin.run("/exchanges/amq.default", "publish", key="q", body="x")
        assert causes(admin) == ["no consumer"]
        disk = router.kernel.get(StoreSwiftlet).disk
        with mock.patch.object(disk, "read", wraps=disk.read) as read:
            assert causes(admin) == ["no consumer"]
        assert not read.called


def test_why_damaged_segment_and_a_purge_ends_it(tmp_path):
    options = {"data": tmp_path, "store_segment_bytes": 4096}
    with parleymq.Router(**options) as router, parleymq.connect(router.url) as connection:
        producer = connection.session().producer("q")
        for body in (b"first" * 1000, b"x" * 5000, b"x" * 5000):
            producer.send(body)
    (file,) = [file for file in tmp_path.glob("*.segment") if b"firstfirst" in file.read_bytes()]
    file.write_bytes(file.read_bytes().replace(b"firstfirst", b"fir5tfirst", 1))
    with parleymq.Router(**options) as router, Admin(router.url) as admin:
        assert causes(admin) == ["damaged segment"]
        assert file.name in admin.why("q")[0].detail
        assert admin.list("/queues")[0]["ready"] == admin.purge("q") == 3
        assert causes(admin) == ["empty"]


def test_view_leaves_the_queue_as_it_was(admin, session):
    numbered(session, 5000)
    assert [row["body"] for row in admin.view("q", 3)] == ["0", "1", "2"]
    (row,) = admin.view("q", selector="n = 4999", body_bytes=2)
    assert (row["body"], row["bytes"], row["properties"]) == ("49", 4, {"n": 4999})
    first = session.consumer("q").receive(timeout=30)
    assert (first.body, first.redelivered) == ("0", False)


def test_move_keeps_order_and_loses_nothing_in_a_crash(router_process):
    with parleymq.connect(router_process.url) as connection, Admin(router_process.url) as admin:
        numbered(connection.session(), 5000)
        admin.create("/queues/to")
        assert admin.move("q", "to", selector="n >= 4990") == 10
        assert admin.move("q", "to", count=3000) == 3000
    with Admin(router_process.crash_and_restart().url) as admin:
        moved = [int(row["body"]) for row in admin.view("to", 10_000)]
        assert moved == [*range(4990, 5000), *range(3000)]
        assert [int(row["body"]) for row in admin.view("q", 10_000)] == [*range(3000, 4990)]


def test_move_stops_before_a_bounded_queue_would_drop_anything(admin, session):
    numbered(session, 5)
    admin.create("/queues/small", max_length=2)
    with pytest.raises(parleymq.QueueFull, match="after 2 messages"):
        admin.move("q", "small")
    with pytest.raises(parleymq.NotFound):
        admin.move("q", "misspelt")
    assert [row["body"] for row in admin.view("small") + admin.view("q")] == list("01234")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"message_ttl_ms": 0}, "time to live"),
        ({"durable": False}, "not durable"),
        ({"max_bytes": 0, "overflow": "reject-publish-dlx"}, "holds at most 0"),
    ],
)
def test_move_takes_nothing_to_a_queue_that_would_lose_it(admin, session, values, words):
    numbered(session, 5)
    admin.create("/queues/to", **values)
    with pytest.raises(parleymq.QueueFull, match=f"after 0 messages: .*{words}"):
        admin.move("q", "to")
    assert len(admin.view("q")) == 5


def test_move_into_the_same_queue_says_so(admin, session):
    numbered(session, 1)
    with pytest.raises(parleymq.PreconditionFailed, match="already in queue 'q'"):
        admin.move("q", "q")


def test_move_leaves_room_for_what_a_consumer_may_give_back(admin, session, channel):
    numbered(session, 5)
    admin.create("/queues/to", max_length=2)
    admin.move("q", "to", 2)
    tag = channel.basic_get("to")[0].delivery_tag
    with pytest.raises(parleymq.QueueFull, match="max-length is 2"):
        admin.move("q", "to", 1)
    channel.basic_reject(tag, requeue=True)
    eventually(lambda: [row["body"] for row in admin.view("to")] == ["0", "1"])


def test_a_queue_does_not_expire_with_moved_messages_until_it_is_used(admin, session, channel):
    def expiring():
        return sorted(row["name"] for row in admin.list("/queues") if row["name"] != "q")

    numbered(session, 2)
    admin.create("/queues/to")
    admin.move("q", "to", 1)
    admin.create("/queues/unused")
    admin.create("/policies/p", pattern="^to$", definition={"expires": 600_000})
    admin.move("q", "to", 1)
    admin.create("/policies/short", pattern="^(to|unused)$", definition={"expires": 50}, priority=1)
    eventually(lambda: "unused" not in expiring())
    assert len(admin.view("to")) == 2
    channel.basic_get("to", auto_ack=True)
    eventually(lambda: not expiring())


def test_requeue_returns_dead_letters_to_their_queues(admin, session, channel):
    admin.create("/queues/dead")
    fill(channel, 2, **{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
    for _ in range(2):
        channel.basic_reject(channel.basic_get("q")[0].delivery_tag, requeue=False)
    session.producer("dead").send("never died")
    eventually(lambda: admin.get("/queues/dead")["ready"] == 3)
    assert admin.requeue("dead") == 2
    assert [row["body"] for row in admin.view("dead")] == ["never died"]
    assert [(row["key"], row["body"]) for row in admin.view("q")] == [("q", b"x")] * 2


def test_messages_of_every_protocol_can_be_viewed_and_moved(router, admin, channel):
    odd = {"when": datetime.datetime(2020, 1, 1), "price": decimal.Decimal("1.5"), "raw": b"\xff"}
    fill(channel, 0)
    channel.basic_publish("", "q", b"0-9-1", pika.BasicProperties(headers=odd))
    fill(channel, 0)
    described = proton.Described(proton.symbol("s"), [proton.ulong(1), proton.char("c")])
    body = {proton.symbol("k"): described, 2: proton.Array(proton.UNDESCRIBED, proton.Data.INT, 1)}
    connection = BlockingConnection(router.amqp_url, timeout=30)
    sender = connection.create_sender("/queues/q")
    sender.send(proton.Message(body, id=uuid.uuid4(), properties={"t": proton.timestamp(1)}))
    connection.close()
    admin.create("/queues/to")
    assert admin.move("q", "to") == 2
    (rows,) = admin_json(router, "view /queues/to")
    assert rows[0]["properties"]["price"] == {"$decimal": "1.5"}
    assert "$uuid" in rows[1]["message_id"]
    assert admin_command(router, "-c", "view /queues/to").stdout.count(b"\n") == 3


def test_a_stream_refuses_the_rules_that_it_would_ignore(admin):
    with pytest.raises(parleymq.PreconditionFailed, match="a stream has no max-length;"):
        admin.create("/queues/s", arguments={"x-queue-type": "stream"}, max_length=3)
    admin.create("/streams/s")
    with pytest.raises(parleymq.PreconditionFailed, match="has no message-deduplication"):
        admin.set("/queues/s", deduplication=True)
    admin.set("/queues/s", max_bytes=3000, max_length=None)
    assert admin.get("/queues/s")["own_rules"] == {"max_bytes": 3000}
