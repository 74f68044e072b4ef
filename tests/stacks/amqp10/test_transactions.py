import pytest

from parleymq.stacks.amqp10.performatives import make, to_value
from parleymq.stacks.model.amqp10_sections import VALUE
from tests.support.amqp10 import ACCEPTED, body_of, condition, message, section


class Controller:
    def __init__(self, peer):
        self.peer = peer
        self.handle = peer.sender(None, name="controller", target=make("coordinator"))

    def ask(self, name, **fields):
        return self.peer.publish(self.handle, section(VALUE, to_value(make(name, **fields))))

    def declare(self, outcome=None):
        return make("transactional-state", txn_id=self.ask("declare")["txn_id"], outcome=outcome)

    def discharge(self, state, fail=False):
        return self.ask("discharge", txn_id=state["txn_id"], fail=fail)


@pytest.fixture
def controller(peer):
    return Controller(peer)


def test_transactions_on_one_session_are_independent(peer, controller):
    handle = peer.sender("q")
    kept, undone = controller.declare(), controller.declare()
    assert peer.publish(handle, message(b"kept"), state=kept) == kept.but(outcome=ACCEPTED)
    peer.publish(handle, message(b"undone"), state=undone)
    assert peer.bodies("q") == []
    assert [controller.discharge(undone, fail=True), controller.discharge(kept)] == [ACCEPTED] * 2
    assert peer.bodies("q") == [b"kept"]
    assert condition(controller.discharge(kept)) == "amqp:transaction:unknown-id"
    assert (
        condition(peer.publish(handle, message(b"x"), state=kept)) == "amqp:transaction:unknown-id"
    )


def test_after_a_rollback_the_receiver_holds_what_it_had_not_settled(peer, controller):
    peer.fill("q", b"settled", b"unsettled")
    settled, unsettled = peer.drain(peer.receiver("q"))
    first = controller.declare(ACCEPTED)
    peer.settle(settled, first)
    peer.settle(unsettled, first, settled=False)
    controller.discharge(first, fail=True)
    assert peer.bodies("q") == [b"settled"]
    second = controller.declare(ACCEPTED)
    peer.settle(unsettled, second, settled=False)
    request = make("discharge", txn_id=second["txn_id"])
    peer.transfer(controller.handle, section(VALUE, to_value(request)))
    answers = {a["role"]: a for a in (peer.expect("disposition"), peer.expect("disposition"))}
    assert (answers[False]["first"], answers[False]["settled"]) == (unsettled["delivery_id"], True)
    assert answers[True]["state"] == answers[False]["state"] == ACCEPTED


def test_one_refused_send_rolls_all_back(peer, controller):
    peer.fill("in", b"work")
    (work,) = peer.drain(peer.receiver("in"))
    state, handle = controller.declare(), peer.sender("out")
    peer.settle(work, state.but(outcome=ACCEPTED))
    peer.publish(handle, message(b"fine"), state=state)
    damaged = b"\x00\x53\x75\x45"
    assert peer.publish(handle, damaged, state=state)["outcome"].name == "rejected"
    assert condition(controller.discharge(state)) == "amqp:transaction:rollback"
    assert (peer.bodies("in"), peer.bodies("out")) == ([b"work"], [])


@pytest.mark.parametrize("ending", ["detach", "drop"])
def test_losing_the_coordinator_rolls_back(connect, peer, controller, ending):
    peer.fill("in", b"work")
    (work,) = peer.drain(peer.receiver("in"))
    state = controller.declare(ACCEPTED)
    peer.settle(work, state)
    peer.publish(peer.sender("out"), message(b"result"), state=state)
    peer.drop() if ending == "drop" else peer.detach(controller.handle)
    other = connect()
    other.receiver("in", credit=1)
    assert body_of(other.expect("transfer")) == b"work"
    assert other.bodies("out") == []


def test_a_commit_survives_a_crash_whole(router_process, connect):
    peer = connect(router_process.port)
    controller = Controller(peer)
    peer.fill("in", b"work", durable=True)
    (work,) = peer.drain(peer.receiver("in"))
    state = controller.declare()
    peer.settle(work, state.but(outcome=ACCEPTED))
    peer.publish(peer.sender("out"), message(b"result", True), state=state)
    assert controller.discharge(state) == ACCEPTED
    peer = connect(router_process.crash_and_restart().port)
    assert (peer.bodies("in"), peer.bodies("out")) == ([], [b"result"])


def test_what_is_not_supported_is_refused(peer, controller):
    assert condition(controller.ask("declare", global_id=b"xid")) == "amqp:not-implemented"
    handle = peer.receiver("q")
    peer.flow(handle, 1, properties={"txn-id": controller.declare()["txn_id"]})
    assert condition(peer.expect("detach")) == "amqp:not-implemented"
