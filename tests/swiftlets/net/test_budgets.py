"""Input and output stay within a small memory budget, on a disk with room and on one without."""

# ruff: noqa: F811

import contextlib
import random
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from pika.spec import Basic, Channel

import parleymq
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from testbed import amqp091, amqp10
from testbed.stacks import VERSIONS
from testbed.waiting import eventually
from tests.support.small_budget import BUDGET, has_disk, router, used, without_disk  # noqa: F401

MIB = 2**20
BODY = random.Random(1).randbytes(10 * MIB)
FRAME_BYTES = 100_000


def send_091(router, bodies):
    """Send each body on a channel of its own, a frame of each in turn."""
    with amqp091.connect(router.port) as peer:
        channels = dict(enumerate(bodies, 2))
        for number, body in channels.items():
            peer.call(Channel.Open(), number)
            peer.send(Basic.Publish(routing_key="q"), number)
            peer.socket.sendall(amqp091.content_frame(len(body), channel=number))
        for at in range(0, len(bodies[0]), FRAME_BYTES):
            for number, body in channels.items():
                peer.socket.sendall(amqp091.frame(3, number, body[at : at + FRAME_BYTES]))
        peer.sync()


def send_10(router, bodies):
    peer = amqp10.Peer(router.port)
    payloads = {peer.sender("q", name=str(n)): amqp10.message(b) for n, b in enumerate(bodies)}
    for at in range(0, len(payloads[0]), FRAME_BYTES):
        for handle, payload in payloads.items():
            part, more = payload[at : at + FRAME_BYTES], at + FRAME_BYTES < len(payload)
            if at:
                peer.send("transfer", handle=handle, payload=part, more=more)
            else:
                peer.transfer(handle, part, more=more)
    answered = 0
    while answered < len(bodies):
        answer = peer.expect("disposition")
        assert answer["state"] == amqp10.ACCEPTED
        answered += 1 + (answer["last"] or answer["first"]) - answer["first"]
    peer.drop()


def send_natively(router, bodies, version):
    with parleymq.connect(router.url, version=version) as connection:
        connection.session().producer("q").send_many(bodies)


def test_large_messages_of_every_protocol_arrive_whole_when_sent_at_once(has_disk, router):
    senders = [send_091, send_10]
    senders += [lambda *given, v=v: send_natively(*given, v) for v in (VERSIONS[0], VERSIONS[-1])]
    sent = [[bytes([n, m]) + BODY for m in range(2)] for n in range(len(senders))]
    with amqp091.connect(router.port) as peer, ThreadPoolExecutor(len(senders)) as pool:
        peer.queue()
        for sending in [pool.submit(send, router, sent[n]) for n, send in enumerate(senders)]:
            sending.result()
        assert sorted(peer.drain()) == [body for bodies in sent for body in bodies]


def test_a_stalled_message_holds_no_memory_and_can_be_finished(router):
    with contextlib.ExitStack() as stack:
        peer, *stalled = [stack.enter_context(amqp091.connect(router.port)) for _ in range(5)]
        frames = peer.message_frames(BODY, peer.queue())
        for each in stalled:
            each.socket.sendall(frames[: 5 * MIB])
        peer.publish(BODY)
        assert peer.take().body == BODY
        eventually(lambda: used(router, "input") <= 3 * MIB)
        for each in stalled:
            each.socket.sendall(frames[5 * MIB :])
            assert peer.take().body == BODY


@without_disk
def test_without_disk_a_stalled_sender_gives_way_and_small_messages_flow(has_disk, router):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        peer, stalled, large = [stack.enter_context(amqp091.connect(router.port)) for _ in range(3)]
        stalled.socket.sendall(peer.message_frames(BODY, peer.queue())[: 9 * MIB])
        eventually(lambda: used(router, "input") > 8 * MIB)
        waiting = pool.submit(large.publish, BODY)
        peer.publish(b"small")
        assert peer.take().body == b"small"
        with pytest.raises(amqp091.Refusal, match="stalled, and memory and disk are short"):
            stalled.reply()
        waiting.result()
        assert peer.take().body == BODY


@without_disk
def test_without_disk_the_unfinished_messages_of_many_senders_do_not_add_up(has_disk, router):
    with amqp091.connect(router.port) as peer, ThreadPoolExecutor(8) as pool:
        peer.queue()
        sending, most = [pool.submit(send_091, router, [BODY] * 3) for _ in range(8)], 0
        while wait(sending, 0.001).not_done:
            most = max(most, used(router, "input"))
        assert peer.status("q").message_count == 24
    assert 2 * len(BODY) < most < 5 * len(BODY)


@without_disk
def test_without_disk_a_blocked_publisher_overdraws_no_further(has_disk, router):
    budgets = router.kernel.get(NetSwiftlet).budgets
    with amqp091.connect(router.port) as peer, ThreadPoolExecutor(1) as pool:
        frames = peer.message_frames(3 * BODY, peer.queue())
        peer.socket.sendall(frames[: 9 * MIB])
        eventually(lambda: used(router, "input") > 8 * MIB)
        budgets.input.are_publishers_blocked = True
        sending = pool.submit(peer.socket.sendall, frames[9 * MIB :])
        eventually(lambda: budgets.input.overdrawing.holder.connection.is_paused())
        assert used(router, "input") < 15 * MIB
        budgets.input.are_publishers_blocked = False
        sending.result()
        assert peer.take().body == 3 * BODY


def consumer_that_does_not_read(router, number):
    peer = amqp091.connect(router.port)
    peer.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    peer.consume(peer.queue(f"q{number}"), no_ack=True)
    return peer


def test_unread_output_waits_on_disk_and_arrives_in_order(router):
    with contextlib.ExitStack() as stack:
        peer = stack.enter_context(amqp091.connect(router.port))
        sleepers = [stack.enter_context(consumer_that_does_not_read(router, n)) for n in range(3)]
        for number in range(3):
            peer.fill(bytes([number]) + BODY, b"after", key=f"q{number}")
        peer.sync()
        eventually(lambda: 0 < used(router, "output") < 3 * MIB)
        for number, sleeper in enumerate(sleepers):
            assert sleeper.bodies(2) == [bytes([number]) + BODY, b"after"]


def test_what_a_closed_session_window_holds_back_waits_on_disk_too(router):
    with contextlib.ExitStack() as stack:
        peer = stack.enter_context(amqp091.connect(router.port))
        receivers = [amqp10.Peer(router.port, window=2, max_frame_size=50_000) for _ in range(3)]
        for number, receiver in enumerate(receivers):
            stack.callback(receiver.drop)
            peer.fill(bytes([number]) + BODY, b"after", key=peer.queue(f"q{number}"))
            receiver.receiver(f"q{number}", 2)
        for receiver in receivers:
            receiver.first = receiver.expect("transfer")
        eventually(lambda: used(router, "output") < 3 * MIB)
        for number, receiver in enumerate(receivers):
            receiver.window, transfers = 30, [receiver.first]
            while transfers[-1]["more"]:
                receiver.flow()
                transfers.append(receiver.expect("transfer"))
            payload = b"".join(transfer["payload"] for transfer in transfers)
            assert amqp10.body_of({"payload": payload}) == bytes([number]) + BODY
            assert amqp10.body_of(receiver.expect("transfer")) == b"after"


@without_disk
def test_without_disk_a_peer_that_never_reads_gives_way(has_disk, router, caplog):
    with amqp091.connect(router.port) as peer, consumer_that_does_not_read(router, 0):
        peer.queue()
        peer.publish(BODY, "q0")
        peer.publish(BODY)
        assert peer.take().body == BODY
        assert "does not read, and memory and disk are short" in caplog.text


def test_parked_sends_of_many_connections_share_the_budget(tmp_path):
    settings = BUDGET | {"store": {"data": str(tmp_path), "reserve_bytes": 2**50}}
    with parleymq.Router(settings) as router, contextlib.ExitStack() as stack:
        for _ in range(8):
            peer = amqp10.Peer(router.port)
            stack.callback(peer.drop)
            handle, payload = peer.sender("q"), amqp10.message(BODY[:FRAME_BYTES])
            peer.socket.settimeout(0.3)
            with pytest.raises(TimeoutError):
                for _ in range(300):
                    peer.transfer(handle, payload)
        assert 2 * MIB < used(router, "input") < 7 * MIB


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_start_removes_old_scratch_files_and_nothing_else(tmp_path, is_linked):
    scratch = tmp_path / "scratch"
    if is_linked:
        (tmp_path / "elsewhere").mkdir()
        scratch.symlink_to(tmp_path / "elsewhere")
    scratch.mkdir(exist_ok=True)
    for name in ("1", "notes.txt", "7.scratch"):
        (scratch / name).write_text("old")
    with parleymq.Router({"store": {"data": str(tmp_path)}}):
        assert not (scratch / "7.scratch").exists()
    assert sorted(file.name for file in scratch.iterdir()) == ["1", "notes.txt"]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_native_consumer_of_any_version_gets_what_waited_in_a_backlog(router, version):
    bodies = [BODY[: 3 * MIB], *[BODY[:1500]] * 2000]
    with parleymq.connect(router.url, version=version) as connection:
        session = connection.session()
        session.producer("q").send_many(bodies)
        consumer = session.consumer("q")
        assert [consumer.receive(10).body for _ in bodies] == bodies
