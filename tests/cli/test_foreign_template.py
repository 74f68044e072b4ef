"""The template of a foreign stack, in the situations that its own tests leave out."""

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.cli.scaffold import foreign_stack
from parleymq.cli.scaffold.foreign_tests import peer  # noqa: F401
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from testbed.waiting import eventually

pytestmark = pytest.mark.parleymq_router(plugin=foreign_stack.__name__)


def test_a_delivery_that_raises_goes_back_to_its_queue(peer, monkeypatch):  # noqa: F811
    monkeypatch.setattr(foreign_stack, "flatten", lambda message: 1 / 0)
    assert peer.ask("SEND orders one") == peer.ask("LISTEN orders") == "OK"
    assert peer.read().startswith("ERROR internal-error")
    with parleymq.connect() as connection:
        assert connection.session().consumer("orders").receive(10).body == b"one"


def test_sends_wait_for_a_blocked_router_and_acknowledgements_do_not(peer, parleymq_router):  # noqa: F811
    def block(reason):
        parleymq_router.call(lambda k: k.turn.call(k.get(BrokerSwiftlet).block_publishers, reason))

    assert peer.ask("SEND orders one") == peer.ask("LISTEN orders") == "OK"
    assert peer.read() == "MESSAGE 1 one"
    block("the disk is full")
    peer.socket.sendall(b"SEND late 1\nSEND late 2\nACK 1\n")
    with Admin() as admin:
        eventually(lambda: admin.get("orders")["unacknowledged"] == 0)
        assert admin.list("/queues", match="late") == []
        block("")
        assert [peer.read(), peer.read()] == ["OK", "OK"]
        assert [row["body"] for row in admin.view("late")] == [b"1", b"2"]
