import pytest
from pika.spec import Basic

import parleymq
from parleymq.stacks.model.errors import ParleyError
from parleymq.swiftlets.queues.rules.policies import Policy
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed.amqp091 import connect


def on_host(router, action):
    return router.call(lambda kernel: action(kernel.get(QueuesSwiftlet).host("/")))


def set_policy(router, name, pattern, definition, **more):
    policy = Policy(name=name, pattern=pattern, definition=definition, **more)
    on_host(router, lambda host: host.set_policy(policy))


def kept_of_five(peer, queue):
    peer.fill(*[b""] * 5, key=queue)
    return len(peer.drain(queue))


@pytest.fixture
def peer(router):
    with connect(router.port) as connected:
        yield connected


def test_a_policy_governs_old_and_new_queues_until_it_is_deleted(router, peer):
    peer.fill(b"1", b"2", b"3", key=peer.queue("jobs.old"))
    set_policy(router, "short", "^jobs", {"max-length": 2})
    peer.await_depth(2, "jobs.old")
    assert [kept_of_five(peer, peer.queue(name)) for name in ("jobs.new", "other")] == [2, 5]
    on_host(router, lambda host: host.delete_policy("short"))
    assert kept_of_five(peer, "jobs.new") == 5


def test_only_the_highest_matching_policy_counts(router, peer):
    set_policy(router, "all", "", {"max-length": 1})
    set_policy(router, "high", "^high", {"message-ttl": 600_000}, priority=1)
    set_policy(router, "quorum", "", {"max-length": 3}, priority=2, apply_to="quorum_queues")
    peer.queue("plain"), peer.queue("high"), peer.queue("quorum", {"x-queue-type": "quorum"})
    assert [kept_of_five(peer, name) for name in ("plain", "high", "quorum")] == [1, 5, 3]


def test_of_an_argument_and_a_policy_the_lower_limit_holds(router, peer):
    set_policy(router, "three", "", {"max-length": 3})
    queues = [peer.queue(f"q{limit}", {"x-max-length": limit}) for limit in (2, 4)]
    assert [kept_of_five(peer, name) for name in queues] == [2, 3]


def test_policies_from_the_settings_and_from_an_earlier_run(tmp_path):
    routes = {"dead-letter-exchange": "x", "alternate-exchange": "amq.fanout"}
    with parleymq.Router(data=tmp_path) as router:
        set_policy(router, "routes", "^[qx]$", routes)
    configured = {"name": "short", "pattern": "^rest$", "definition": {"max-length": 1}}
    router = parleymq.Router({"queues": {"policies": [configured]}}, data=tmp_path)
    with router, connect(router.port) as peer:
        peer.exchange()
        peer.bind(peer.queue("rest"), "amq.fanout")
        peer.fill(b"1", b"2", key=peer.queue())
        peer.take(no_ack=False)
        peer.send(Basic.Nack(peer.take(no_ack=False).tag, multiple=True, requeue=False))
        assert peer.take("rest").body == b"2"


@pytest.mark.parametrize(
    ("pattern", "definition", "cause"),
    [
        ("(", {}, "pattern"),
        ("", {"max-length": -1}, "max-length"),
        ("", {"ha-mode": "all"}, "ha-mode"),
        ("", {"max-priority": 5}, "max-priority"),
    ],
)
def test_a_bad_policy_is_refused_by_its_cause(router, pattern, definition, cause):
    with pytest.raises(ParleyError, match=cause):
        set_policy(router, "bad", pattern, definition)
    assert on_host(router, lambda host: host.policies) == {}
