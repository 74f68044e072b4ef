"""Work on a backlog is done a slice a turn, so that other clients are served in between."""

from parleymq.swiftlets.queues.policies import Policy
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from tests.support.waiting import eventually


def test_a_limit_that_is_lowered_on_a_backlog_takes_several_turns(router, session):
    session.producer("orders").send_many(range(20_000))
    host = router.kernel.get(QueuesSwiftlet).host("/")
    policy = Policy(name="short", pattern="orders", definition={"max-length": 3})

    def after_one_turn(kernel):
        kernel.turn.call(host.set_policy, policy)
        return host.queue("orders").ready

    assert 3 < router.call(after_one_turn) < 20_000
    eventually(lambda: host.queue("orders").ready == 3)
    assert [message.body for message in session.browse("orders")] == [19_997, 19_998, 19_999]
