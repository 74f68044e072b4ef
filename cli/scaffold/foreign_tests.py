"""The protocol, spoken over a socket to a real router."""

import socket
from collections.abc import Iterator

import pytest

import parleymq
from parleymq.cli.scaffold.foreign_stack import GREETING

pytestmark = pytest.mark.parleymq_router(plugin="parleymq.cli.scaffold.foreign_stack")


class Peer:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.lines = self.socket.makefile(encoding="utf-8")

    def ask(self, line: str) -> str:
        self.socket.sendall(f"{line}\n".encode())
        return self.read()

    def read(self) -> str:
        return self.lines.readline().rstrip("\n")

    def close(self) -> None:
        self.lines.close()
        self.socket.close()


@pytest.fixture
def peer(parleymq_router: parleymq.Router) -> Iterator[Peer]:
    connected = Peer(parleymq_router.port)
    assert connected.ask(f"{GREETING.decode()} guest guest") == "OK"
    yield connected
    connected.close()


def test_a_confirmed_message_outlasts_a_restart(
    peer: Peer, parleymq_router: parleymq.Router
) -> None:
    assert peer.ask("SEND orders two%20words") == "OK"
    parleymq_router.restart()
    with parleymq.connect() as connection:
        message = connection.session().consumer("orders").receive(30)
        assert message is not None and message.body == b"two words"


def test_only_what_is_not_acknowledged_comes_again(peer: Peer) -> None:
    with parleymq.connect() as connection:
        session = connection.session()
        session.producer("orders").send_many(["first", "second\nline"])
        assert peer.ask("LISTEN orders") == "OK"
        assert [peer.read(), peer.read()] == ["MESSAGE 1 first", "MESSAGE 2 second%0Aline"]
        assert peer.ask("ACK 1\nSEND other done") == "OK"
        peer.close()
        message = session.consumer("orders").receive(30)
        assert message is not None and (message.body, message.redelivered) == ("second\nline", True)


@pytest.mark.parametrize(
    "line", ["HELLO", "SEND orders", "ACK 7", "x" * 20_000], ids=lambda t: t[:11]
)
def test_a_bad_line_ends_the_connection(peer: Peer, line: str) -> None:
    assert peer.ask(line).startswith("ERROR ")
    assert peer.read() == ""


def test_a_wrong_password_is_refused(parleymq_router: parleymq.Router) -> None:
    stranger = Peer(parleymq_router.port)
    assert stranger.ask(f"{GREETING.decode()} guest wrong").startswith("ERROR access-refused")
    stranger.close()
