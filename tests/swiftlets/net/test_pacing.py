"""When a connection is read and written, with a transport that only takes notes."""

import pytest

from parleymq.stacks.model.ports.wire import Endpoint
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.net.busy_poll import BusyPoll
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.handshake_limiter import HandshakeLimiter
from tests.support.store_rig import SteppedClock


class Transport:
    def __init__(self):
        self.reading = True
        self.writes = []
        self.write = self.writes.append

    def set_write_buffer_limits(self, high, low):
        pass

    def get_extra_info(self, name):
        return None

    def is_closing(self):
        return False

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
        self._pacing = BusyPoll(self.turn, 60_000_000), HandshakeLimiter(self.clock)

    def round(self):
        """The busy poll's poll, and what else is due."""
        self.clock.step()
        self.clock.step()

    def connect(self, action=lambda data: None):
        connection, transport = (
            Connection(self.turn, *self._pacing, "peer", True, 0, {}),
            Transport(),
        )
        connection.endpoint = Doing(connection, action)
        connection.connection_made(transport)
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
        connection.data_received(bytes(256_000))
    assert not transport.reading
    rig.round()
    assert transport.reading


def test_a_publisher_waits_a_millisecond_for_each_mebibyte_that_piles_up(rig):
    connection, transport = rig.connect(lambda _: setattr(rig.turn, "piled_up_bytes", 5 << 20))
    connection.data_received(b"x")
    for reading in (False, False, False, False, True):
        rig.clock.advance(1)
        rig.clock.step()
        assert transport.reading is reading


def test_giving_way_does_not_end_a_pause(rig):
    connection, transport = rig.connect()
    for _ in range(4):
        connection.data_received(bytes(256_000))
    connection.pause()
    rig.round()
    assert not transport.reading


def test_a_listener_has_everything_in_order_once_a_poll_brings_no_input(rig):
    listener, heard = rig.connect()
    talker, _ = rig.connect(lambda data: say(listener, data))
    words = [b"%d " % number for number in range(500)]
    for word in words:
        talker.data_received(word)
    rig.clock.step()
    rig.clock.step()
    assert b"".join(heard.writes) == b"".join(words)


def test_an_answer_is_never_postponed(rig):
    asker, transport = rig.connect(lambda data: say(asker, data))
    for count in range(1, 100):
        asker.data_received(b"?")
        assert len(transport.writes) == count
