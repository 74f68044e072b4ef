"""What a peer has sent is handled, even if it leaves while the router is not reading from it."""

import contextlib
import fcntl
import socket
import ssl
import termios
import threading

import pytest
import trustme
from pika.spec import Basic, Channel, Connection

import parleymq
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from testbed import amqp091, amqp10
from testbed.waiting import eventually
from tests.stacks.amqp091.test_connections import press

BODIES = [b"%0100d" % number for number in range(50)]


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def router(authority, tmp_path):
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "router.pem")
    with parleymq.Router(net_tls_certificate=tmp_path / "router.pem") as router:
        yield router


@pytest.fixture(params=["plain", "tls"])
def tls(request, authority):
    if request.param == "plain":
        return None
    context = ssl.create_default_context()
    authority.configure_trust(context)
    return context


@pytest.fixture
def watcher(router):
    with amqp091.connect(router.port) as watcher:
        watcher.queue()
        yield watcher


def connect(router, tls, **options):
    peer = amqp091.Peer(router.port)
    if tls:
        peer.socket = tls.wrap_socket(peer.socket, server_hostname="127.0.0.1")
    return peer.greet().log_in().open(**options)


def await_arrival(peer):
    """A reset discards what is still in the sender's own kernel."""
    eventually(lambda: not any(fcntl.ioctl(peer.socket, termios.TIOCOUTQ, bytes(4))))


def leave(peer, watcher):
    """Returns once the router has had two rounds of its loop in which to see the end."""
    await_arrival(peer)
    socket.socket.shutdown(peer.socket, socket.SHUT_WR)
    watcher.sync()
    watcher.sync()


def test_a_blocked_publisher_that_leaves_loses_nothing(router, tls, watcher):
    press(router, "the disk is behind")
    with connect(router, tls) as peer:
        peer.publish(BODIES[0])
        peer.next(Connection.Blocked)
        peer.fill(*BODIES[1:])
        leave(peer, watcher)
    press(router, "")
    watcher.await_depth(len(BODIES))
    assert watcher.drain() == BODIES


def test_nor_does_one_to_which_a_write_fails(router, tls, watcher):
    watcher.fill(b"a", b"b", b"c", key=watcher.queue("work"))
    taken = [watcher.take("work", no_ack=False) for _ in range(3)]
    press(router, "the disk is behind")
    with connect(router, tls) as peer:
        peer.consume("work")
        peer.publish(BODIES[0])
        peer.next(Connection.Blocked)
        peer.fill(*BODIES[1:])
        await_arrival(peer)
    # The first delivery is answered with a reset, and the next one cannot be written.
    for delivery in taken:
        watcher.send(Basic.Reject(delivery.tag))
        watcher.sync()
    press(router, "")
    watcher.await_depth(len(BODIES))
    assert watcher.drain() == BODIES
    watcher.await_depth(3, "work")


def test_input_behind_a_frame_that_waits_for_the_disk_is_handled(router, tls, watcher):
    with connect(router, tls) as peer:
        peer.call(Channel.Open(), 2)
        with holding_the_loop(router):
            peer.publish(BODIES[0], delivery_mode=2)
            peer.send(Channel.Close(200, "", 0, 0))
            peer.channel = 2
            peer.fill(*BODIES[1:])
            await_arrival(peer)
            socket.socket.shutdown(peer.socket, socket.SHUT_WR)
        watcher.await_depth(len(BODIES))


@contextlib.contextmanager
def holding_the_loop(router):
    """All that is sent meanwhile is there at once when the router next reads."""
    held, done = threading.Event(), threading.Event()
    holder = threading.Thread(target=router.call, args=[lambda _: (held.set(), done.wait(30))])
    holder.start()
    assert held.wait(30)
    yield
    done.set()
    holder.join()


def test_an_amqp10_sender_that_closes_while_blocked_loses_nothing(router, tls, watcher):
    peer = amqp10.Peer(router.port, tls=tls)
    handle = peer.sender("/queues/q")
    press(router, "the disk is behind")
    for body in BODIES:
        peer.transfer(handle, amqp10.message(body), settled=True)
    peer.send("close")
    leave(peer, watcher)
    press(router, "")
    watcher.await_depth(len(BODIES))
    peer.drop()


@pytest.mark.parametrize("tls", ["tls"], indirect=True)
def test_a_peer_that_has_left_is_not_waited_for_without_end(router, tls, watcher, caplog):
    def tick_for_ten_seconds(kernel):
        for _ in range(100):
            for connection in list(kernel.get(NetSwiftlet).connections):
                connection.tick()

    press(router, "the disk is nearly full")
    with connect(router, tls) as peer:
        peer.queue("mine", exclusive=True)
        peer.publish(b"held back")
        peer.next(Connection.Blocked)
        leave(peer, watcher)
    eventually(lambda: router.call(tick_for_ten_seconds) or not watcher.exists("mine"))
    assert "its last input is dropped" in caplog.text
