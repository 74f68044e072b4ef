import pytest

import parleymq
from parleymq.stacks.amqp10.performatives import make, to_value
from parleymq.stacks.model.formats.amqp10.sections import HEADER, VALUE, read_sections
from testbed.amqp10 import ACCEPTED, RELEASED, body_of, condition, frame, message, section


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
    assert peer.publish(handle, message(b"kept"), state=kept) == kept.replace(outcome=ACCEPTED)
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
    peer.settle(work, state.replace(outcome=ACCEPTED))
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
    peer.settle(work, state.replace(outcome=ACCEPTED))
    peer.publish(peer.sender("out"), message(b"result", True), state=state)
    assert controller.discharge(state) == ACCEPTED
    peer = connect(router_process.crash_and_restart().port)
    assert (peer.bodies("in"), peer.bodies("out")) == ([], [b"result"])


def test_what_is_not_supported_is_refused(peer, controller):
    assert condition(controller.ask("declare", global_id=b"xid")) == "amqp:not-implemented"
    handle = peer.receiver("q")
    peer.flow(handle, 1, properties={"txn-id": controller.declare()["txn_id"]})
    assert condition(peer.expect("detach")) == "amqp:not-implemented"


def test_a_commit_with_an_unfinished_message_ends_the_coordinator(peer, controller):
    state, handle = controller.declare(), peer.sender("q")
    peer.publish(handle, message(b"whole"), state=state)
    peer.transfer(handle, message(b"half")[:4], state=state, more=True)
    request = make("discharge", txn_id=state["txn_id"])
    peer.transfer(controller.handle, section(VALUE, to_value(request)))
    assert condition(peer.expect("detach")) == "amqp:transaction:rollback"
    assert peer.bodies("q") == []


@pytest.mark.parametrize("fate", ["too large", "refused link", "detached midway"])
def test_a_message_that_is_lost_with_its_link_rolls_all_back(connect, fate):
    with parleymq.Router({"net": {"max_message_bytes": 4096}}) as router:
        peer = connect(router.port)
        controller = Controller(peer)
        state, handle = controller.declare(), peer.sender("q")
        peer.publish(handle, message(b"fine"), state=state)
        if fate == "too large":
            peer.transfer(handle, message(bytes(5000)), state=state, settled=True)
        elif fate == "refused link":
            handle = peer.attach(False, "/queues/missing")["handle"]
            peer.transfer(handle, message(b"pipelined"), state=state, settled=True)
        else:
            peer.transfer(handle, b"\0", state=state, more=True)
            peer.write(frame("detach", handle=handle, closed=True))
        peer.expect("detach")
        assert condition(controller.discharge(state)) == "amqp:transaction:rollback"
        assert peer.bodies("q") == []


def test_a_settled_declare_detaches(peer, controller):
    peer.transfer(controller.handle, section(VALUE, to_value(make("declare"))), settled=True)
    assert condition(peer.expect("detach")) == "amqp:illegal-state"


def test_a_controller_that_takes_no_rejection_is_detached(peer):
    source = make("source", outcomes=["amqp:accepted:list"])
    handle = peer.sender(None, source=source, target=make("coordinator"))
    peer.transfer(handle, section(VALUE, to_value(make("discharge", txn_id=b"none"))))
    assert condition(peer.expect("detach")) == "amqp:transaction:unknown-id"


def test_a_rollback_applies_the_default_outcome_to_what_was_settled(peer, controller):
    peer.fill("q", b"work")
    handle = peer.receiver("q", 0, {"default_outcome": RELEASED})
    state = controller.declare(ACCEPTED)
    peer.settle(*peer.drain(handle), state)
    controller.discharge(state, fail=True)
    (again,) = peer.drain(handle)
    assert HEADER not in read_sections(again["payload"])
