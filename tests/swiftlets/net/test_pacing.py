"""When a connection is read and written, with a transport that only takes notes."""

import gc
import weakref

import pytest

from parleymq.stacks.model.ports.wire import Endpoint
from parleymq.swiftlets.kernel.budgets import MemoryBudget
from parleymq.swiftlets.kernel.turn import REFUSE, SEND, WAIT, OutputGate, Turn
from parleymq.swiftlets.net.budgets import ConnectionBudgets
from parleymq.swiftlets.net.busy_poll import BusyPoll
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.handshake_limiter import HandshakeLimiter
from parleymq.swiftlets.net.transport import Transport
from tests.support.store_rig import SteppedClock


class Notes(Transport):
    def __init__(self):
        super().__init__()
        self.reading = True
        self.writes = []
        self.aborted = False

    def write(self, chunks):
        self.writes.append(b"".join(chunks))

    def abort(self):
        self.aborted = True

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True


class Doing(Endpoint):
    def __init__(self, wire, action):
        super().__init__(wire)
        self._action = action

    def feed(self, data):
        self._action(data)


class Rig:
    def __init__(self):
        self.clock = SteppedClock()
        self.turn = Turn(self.clock)
        budgets = ConnectionBudgets(self.turn, MemoryBudget(2**27), 2**26)
        self._pacing = BusyPoll(self.turn, 60_000_000), HandshakeLimiter(self.clock), budgets

    def round(self):
        """The busy poll's poll, and what else is due."""
        self.clock.step()
        self.clock.step()

    def connect(self, action=lambda data: None):
        connection, transport = (
            Connection(self.turn, *self._pacing, "peer", True, 0, {}),
            Notes(),
        )
        connection.endpoint = Doing(connection, action)
        connection.opened(transport)
        connection.established(0, 0)
        return connection, transport


def say(connection, data):
    connection.out.add(data)
    connection.wrote()


@pytest.fixture
def rig():
    return Rig()


def test_a_flood_gives_way_to_other_sockets_for_one_round(rig):
    connection, transport = rig.connect()
    for _ in range(4):
        assert transport.reading
        connection.received(bytes(256_000))
    assert not transport.reading
    rig.round()
    assert transport.reading


def test_a_reader_waits_as_long_as_it_is_asked_to(rig):
    connection, transport = rig.connect(lambda _: rig.turn.slow_reader(5_000_000))
    connection.received(b"x")
    for reading in (False, False, False, False, True):
        rig.clock.advance(1)
        rig.clock.step()
        assert transport.reading is reading


def test_giving_way_does_not_end_a_pause(rig):
    connection, transport = rig.connect()
    for _ in range(4):
        connection.received(bytes(256_000))
    connection.pause()
    rig.round()
    assert not transport.reading


def test_a_listener_has_everything_in_order_once_a_poll_brings_no_input(rig):
    listener, heard = rig.connect()
    talker, _ = rig.connect(lambda data: say(listener, data))
    words = [b"%d " % number for number in range(500)]
    for word in words:
        talker.received(word)
    rig.clock.step()
    rig.clock.step()
    assert b"".join(heard.writes) == b"".join(words)


def test_an_answer_is_never_postponed(rig):
    asker, transport = rig.connect(lambda data: say(asker, data))
    for count in range(1, 100):
        asker.received(b"?")
        assert len(transport.writes) == count


def test_output_waits_until_its_last_holder_lets_go(rig):
    asker, transport = rig.connect(lambda data: say(asker, data))
    for holder in ("one", "other"):
        rig.turn.hold_output(holder, True)
    asker.received(b"?")
    rig.turn.call(rig.turn.hold_output, "one", False)
    assert not transport.writes
    rig.turn.call(rig.turn.hold_output, "other", False)
    assert transport.writes == [b"?"]


class Gate(OutputGate):
    answer = SEND

    def verdict(self):
        return self.answer


def test_the_strictest_gate_delays_a_write_or_drops_the_connection(rig):
    asker, transport = rig.connect(lambda data: say(asker, data))
    gate = Gate()
    for each in (gate, Gate()):
        rig.turn.add_output_gate(each)
    gate.answer = WAIT
    asker.received(b"late")
    assert not transport.writes
    gate.answer = SEND
    rig.clock.advance(100)
    rig.round()
    gate.answer = REFUSE
    asker.received(b"never")
    assert (transport.writes, transport.aborted) == ([b"late"], True)


@pytest.mark.parametrize("router_closes_first", [False, True])
def test_an_ended_connection_is_freed_without_the_collector(rig, router_closes_first):
    class Marker:
        """A compiled connection takes no weak reference, so this is watched in its place."""

    connection, _ = rig.connect()
    connection.received(b"x")
    marker = Marker()
    freed = weakref.ref(marker)
    gc.disable()
    try:
        if router_closes_first:
            connection.close()
        connection.disconnected()
        rig.round()
        connection.taps = (marker,)
        del connection, marker
        assert freed() is None
    finally:
        gc.enable()
