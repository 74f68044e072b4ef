"""The limits of docs/limits.md that no other test reaches, at their values and just past them."""

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.kit.codec import Decoded, Layouts
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.messaging.ledger import Ledger, Receipt
from parleymq.stacks.kit.messaging.parking import Parking
from parleymq.stacks.kit.messaging.server_requests import Desk
from parleymq.stacks.kit.messaging.stay import Progress, Stay
from parleymq.stacks.model.commands import Limits
from parleymq.stacks.model.port import Client
from parleymq.stacks.model.wire import Wire
from parleymq.swiftlets.jms.stays import Stays
from tests.support.processes import parleymq as command
from tests.support.raw_client import RawClient, persistent
from tests.support.stacks import CLIENT_STACKS
from tests.support.store_rig import StoreRig

MIB = 2**20


def test_sessions(router):
    with parleymq.connect(router.url) as connection:
        sessions = [connection.session() for _ in range(2047)]
        with pytest.raises(parleymq.LimitExceeded, match="2047 sessions"):
            connection.session()
        sessions[0].close()
        connection.session()


def test_producers(router):
    with RawClient(router.port) as client:
        client.log_in()
        client.ask("open_session", session=1)
        for first in range(1, 65536, 4369):
            for number in range(first, first + 4369):
                client.send("open_producer", id=number, session=1, producer=number, destination="q")
            for _ in range(4369):
                client.expect("ok")
        client.send("open_producer", id=1, session=1, producer=65536, destination="q")
        assert "65535 producers" in client.expect("error").fields["reason"]


def test_a_frame(router):
    with RawClient(router.port) as client:
        client.log_in()
        client.write((65 * MIB + 1).to_bytes(4))
        assert f"over the limit of {65 * MIB}" in client.expect("closed").fields["reason"]


def test_a_message(session):
    with pytest.raises(parleymq.LimitExceeded, match=str(64 * MIB)):
        session.send("q", bytes(64 * MIB + 1))
    with pytest.raises(Exception, match=f"max_message_bytes must be at most {512 * MIB}"):
        parleymq.Router(net_max_message_bytes=512 * MIB + 1).start()


def test_names_are_measured_in_bytes(router, session):
    with Admin(router.url, timeout=30) as admin:
        for use in (
            session.producer,
            lambda name: session.consumer(f"topic:{name}"),
            lambda name: session.send(f"topic:{name}", "x"),
            lambda name: admin.create(f"/vhosts/{name}"),
            lambda name: admin.create(f"/users/{name}", password="pw", tags=["administrator"]),
        ):
            with pytest.raises(parleymq.LimitExceeded):
                use("é" * 128)
            use("é" * 127 + "e")


def test_priorities(session):
    for priority in (0, 9):
        session.send("q", "x", priority=priority)
    for priority in (-1, 10):
        with pytest.raises(ValueError, match="priority"):
            session.send("q", "x", priority=priority)


def test_a_transaction(router):
    with parleymq.connect(router.url) as connection:
        session, body = connection.session(transacted=True), bytes(MIB - 512)
        session.producer("q").send_many([body] * 256)
        with pytest.raises(parleymq.LimitExceeded, match=str(256 * MIB)):
            session.send("q", bytes(65536))
        session.rollback()


def test_failed_deliveries(session):
    session.send("q", "poison")
    consumer = session.consumer("q")
    for count in range(1, 22):
        message = consumer.receive(30)
        assert message.delivery_count == count
        message.release()
    assert session.consumer("dead-letters").receive(30).body == "poison"


def test_a_line_for_send(router):
    done = command("send", "q", "--url", router.url, stdin=b"x" * (128 * MIB + 1))
    assert b"it has over 134217728 characters" in done.stderr


@pytest.mark.parametrize(("count", "size"), [(16384, 0), (8, MIB)])
def test_unconfirmed_sends(count, size):
    ledger, message = Ledger(), persistent(bytes(size))
    for _ in range(count):
        assert ledger.has_room()
        ledger.add(message, Receipt(1))
    assert not ledger.has_room()


def test_sends_held_for_a_blocked_connection():
    pauses = []

    class PausedWire(Wire):
        def pause(self):
            pauses.append(len(parking.frames))

    wire, stack = PausedWire("peer", True), CLIENT_STACKS[-1]
    parking = Parking(wire)
    stay = Stay(Client("guest", "/"), Progress())
    desk = Desk(FramedEndpoint(wire, stack, False), stay, Limits(), False)
    send = Layouts(stack.table).by_name["send"]
    messages = [persistent(bytes(MIB - 512))]
    for _ in range(33):
        assert parking.takes(Decoded(send, {"producer": 1}, messages), desk)
    assert pauses == [33]


def test_changes_not_yet_written():
    rig = StoreRig()
    with rig.one_turn():
        rig.add(bytes(rig.settings.segment_bytes), 1)
    for size, reason in ((64 * MIB - 1024, ""), (1024, "the disk is behind")):
        with rig.one_turn():
            rig.add(bytes(size), 1)
            rig.store.after_sync(lambda: None)
        assert rig.blocked == reason


def test_clients_that_are_waited_for():
    rig = StoreRig()
    for number in range(10_001):
        rig.store.put("reconnect", str(number), {})
    Stays(rig.turn, rig.store, 1000)
    assert set(rig.store.all("reconnect")) == set(map(str, range(1, 10_001)))
