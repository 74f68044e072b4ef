"""Nobody has the router move messages that they could not move themselves."""

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed import amqp091
from testbed.managing import url_of


@pytest.fixture
def maker(router, peer):
    peer.bind(peer.queue("mine.dead"), peer.exchange("mine.x", "fanout"))
    with Admin(router.url, timeout=30) as root:
        root.create("/users/root", password="pw", tags=["administrator"])
        root.create("/users/maker", password="pw", tags=["policymaker"])
        root.create("/permissions/maker", configure="mine", write="mine", read="mine")
    with Admin(url_of(router, "maker", "pw"), timeout=30) as admin:
        yield admin


@pytest.mark.parametrize("exchange", ["", "amq.topic"])
def test_a_policymaker_points_messages_only_where_they_may_write(maker, exchange):
    for key in ("dead-letter-exchange", "alternate-exchange"):
        with pytest.raises(parleymq.AccessRefused, match="write access"):
            maker.create("/policies/p", pattern="mine", definition={key: exchange})
    with pytest.raises(parleymq.AccessRefused, match="write access"):
        maker.set("/queues/mine.dead", dead_letter_exchange=exchange)


def test_a_policy_redirects_only_what_its_author_may_read(router, maker):
    definition = {"dead-letter-exchange": "mine.x", "max-length": 5}
    maker.create("/policies/p", pattern="jobs", definition=definition)
    host = router.kernel.get(QueuesSwiftlet).host("/")
    mine, theirs = (
        router.call(lambda _, name=name: host.add_queue(DeclareQueue(name=name)))
        for name in ("mine.jobs", "their.jobs")
    )
    assert (mine.rules.dead_letter_exchange, theirs.rules.dead_letter_exchange) == ("mine.x", None)
    assert mine.rules.max_length == theirs.rules.max_length == 5


@pytest.mark.parametrize("name", ["amq.backlog.mine", "amq.topic-backlog.mine"])
def test_a_pattern_that_matches_a_backlog_by_chance_gives_no_right(router, maker, name):
    host = router.kernel.get(QueuesSwiftlet).host("/")
    router.call(lambda _: host.add_queue(DeclareQueue(name=name)))
    with amqp091.Peer(router.port).greet().log_in(response=b"\0maker\0pw").open() as peer:
        assert amqp091.refusal_of(peer.get, name) == ("channel", 403)
