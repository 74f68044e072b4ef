import pika
import pytest

import parleymq
from parleymq.stacks.amqp10.performatives import make
from parleymq.stacks.model.formats.amqp10.sections import DATA, PROPERTIES, REPLY_TO, read_sections
from parleymq.stacks.model.formats.amqp10.values import Described, Symbol, ULong
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed.amqp10 import ACCEPTED, RELEASED, body_of, condition, message, section
from testbed.waiting import eventually


def addressed(body, to=None, subject=None):
    return section(PROPERTIES, [None, None, to, subject]) + section(DATA, body)


def refusal(peer, receives, address, **terminus):
    answer = peer.attach(receives, address, terminus)
    assert answer["source" if receives else "target"] is None
    return condition(peer.expect("detach"))


def test_every_name_of_one_queue(peer):
    paths = [
        "/queue/a%2Fb%20ß",
        "/queues/a%2Fb%20%C3%9F",
        "/amq/queue/a%2Fb ß",
        "/exchange//a%2Fb ß",
    ]
    names = ["a/b ß", "queue:a/b ß", "queue://a/b ß", "a/b ß@router1", "queue:/queues/a%2Fb ß"]
    for address in paths + names:
        peer.fill(address, address.encode())
    assert peer.publish(peer.sender("/queue"), addressed(b"/queue", subject="a/b ß")) == ACCEPTED
    assert peer.bodies(paths[1]) == [address.encode() for address in [*paths, *names, "/queue"]]


def test_every_name_of_one_topic(peer):
    sources = ["topic:p.*", "/topic/p.#", "/exchange/amq.topic/p.eu", "/exchanges/amq.topic/%2A.eu"]
    readers = [*map(peer.receiver, sources), peer.receiver("p.eu", 0, {"capabilities": ["topic"]})]
    for address in ("topic:p.eu", "topic://p.eu", "/topic/p.eu", "/exchanges/amq.topic/p.eu"):
        peer.fill(address, b"x")
    peer.publish(peer.sender("p.eu", {"capabilities": ["topic"]}), message(b"x"))
    peer.publish(peer.sender("/exchange/amq.topic"), addressed(b"x", subject="p.eu"))
    assert [len(peer.drain(reader)) for reader in readers] == [6] * len(readers)


def test_an_at_sign_is_literal_only_in_a_path(peer):
    peer.fill("worker@@host", b"x")
    assert peer.bodies("/queues/worker@host") == [b"x"]


def test_a_source_at_an_exchange_is_bound_while_its_link_lasts(peer):
    reader, writer = peer.receiver("/exchange/amq.direct/k"), peer.sender("/exchanges/amq.direct/k")
    assert peer.publish(writer, message(b"x")) == ACCEPTED
    assert len(peer.drain(reader)) == 1
    peer.detach(reader)
    assert peer.publish(writer, message(b"x")) == RELEASED
    assert peer.publish(peer.sender("topic:unheard"), message(b"x")) == ACCEPTED


@pytest.mark.parametrize("receives", [False, True])
def test_an_address_that_leads_nowhere_is_refused(peer, receives):
    assert refusal(peer, receives, "/queues/missing") == "amqp:not-found"
    assert refusal(peer, receives, "/exchanges/missing/k") == "amqp:not-found"
    for address in ("n" * 300, "/queues/" + "n" * 3000):
        assert refusal(peer, receives, address) == "amqp:resource-limit-exceeded"
    for address in ("/queues/a/b", "/queues/%ff", "/", "topic:"):
        assert refusal(peer, receives, address) == "amqp:precondition-failed"


def test_the_anonymous_relay_routes_each_message(peer):
    relay = peer.sender(None)
    for to in ("a", "b", "/queues/a"):
        assert peer.publish(relay, addressed(to.encode(), to)) == ACCEPTED
    assert condition(peer.publish(relay, addressed(b"", "/queues/missing"))) == "amqp:not-found"
    assert condition(peer.publish(relay, message(b""))) == "amqp:precondition-failed"
    assert (peer.bodies("a"), peer.bodies("b")) == ([b"a", b"/queues/a"], [b"b"])


@pytest.mark.parametrize("ending", ["detach", "drop"])
def test_a_dynamic_node_takes_replies_from_anyone_and_ends_with_its_link(connect, peer, ending):
    asker = connect()
    answer = asker.attach(True, None, {"dynamic": True})
    address = answer["source"]["address"]
    peer.fill(address, b"reply")
    assert list(map(body_of, asker.drain(answer["handle"]))) == [b"reply"]
    assert refusal(peer, True, address) == "amqp:resource-locked"
    asker.drop() if ending == "drop" else asker.detach(answer["handle"])
    eventually(lambda: refusal(peer, True, address) == "amqp:not-found")


def test_only_the_filters_that_apply_are_answered(peer):
    selector = Described(ULong(0x468C00000004), "JMSType = 'b'")
    filters = {"s": selector, "other": Described(Symbol("example:filter"), 1)}
    answer = peer.attach(True, "q", {"filter": filters})
    assert answer["source"]["filter"] == {"s": selector}
    broken = {"s": Described(Symbol("apache.org:selector-filter:string"), "a = ")}
    assert refusal(peer, True, "other", filter=broken) == "amqp:precondition-failed"


def test_a_durable_subscription_outlasts_a_crash_and_ends_when_closed(router_process, connect):
    durable = {"durable": 1, "expiry_policy": "never"}
    connect(router_process.port).receiver("topic:t", 0, durable)
    peer = connect(router_process.crash_and_restart().port)
    peer.fill("topic:t", b"kept", durable=True)
    found = peer.attach(True, None, source=None)
    assert found["source"]["address"] == "topic:t"
    assert list(map(body_of, peer.drain(found["handle"]))) == [b"kept"]
    peer.detach(found["handle"], closed=True)
    assert peer.attach(True, None, source=None, target=make("target"))["source"] is None


def test_a_request_with_direct_reply_to_is_answered(router, peer):
    peer.receiver("requests", credit=1)
    with pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection:
        channel = connection.channel()
        replies = channel.consume("amq.rabbitmq.reply-to", auto_ack=True, inactivity_timeout=0.01)
        next(replies)
        channel.basic_publish(
            "", "requests", b"", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to")
        )
        request = read_sections(peer.expect("transfer")["payload"])
        peer.fill(request[PROPERTIES][REPLY_TO], b"pong")
        assert eventually(lambda: next(replies)[2]) == b"pong"


def test_a_user_without_rights_to_configure_has_dynamic_nodes(connect):
    ada = {
        "name": "ada",
        "password": "secret",
        "permissions": {"/": {"configure": "", "read": "", "write": ""}},
    }
    with parleymq.Router({"auth": {"users": [ada]}}) as router:
        peer = connect(router.port, login=("ada", "secret"))
        assert refusal(peer, False, "q") == refusal(peer, True, "q") == "amqp:unauthorized-access"
        address = peer.attach(True, None, {"dynamic": True})["source"]["address"]
        peer.fill(address, b"reply")
        host = router.call(lambda kernel: kernel.get(QueuesSwiftlet).host("/"))
        queue = host.queue(address.removeprefix("/queues/"))
        router.call(lambda kernel: kernel.turn.call(host.delete_queue, queue))
        assert condition(peer.expect("detach")) == "amqp:resource-deleted"
