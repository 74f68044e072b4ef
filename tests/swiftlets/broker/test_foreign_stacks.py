"""A plugin's foreign stack runs under neutral limits, unless its own Swiftlet serves it."""

import socket
import sys

import pytest

import parleymq

STACK = """
from parleymq.plugin import hookimpl
from parleymq.plugin.foreign import Endpoint, ForeignStack

class Teller(Endpoint):
    def __init__(self, wire, broker):
        super().__init__(wire)
        self.product = broker.limits.product + getattr(broker.service, "name", "")

    def feed(self, data):
        self.wire.out.add(self.product.encode())
        self.wire.wrote()
        self.wire.close()

@hookimpl
def parleymq_stacks():
    return [ForeignStack(family="teller", version=1, headers=(b"WHO?",), accept=Teller)]
"""

SWIFTLET = """
from parleymq.plugin.router import BrokerSwiftlet, Swiftlet

class TellerSwiftlet(Swiftlet):
    name = "teller"
    requires = ("broker",)
    before = ("net",)

    async def start(self):
        self.kernel.get(BrokerSwiftlet).serve_foreign("teller", self, product="Own ")

@hookimpl
def parleymq_swiftlets():
    return [TellerSwiftlet]
"""


@pytest.mark.parametrize(
    ("source", "product"),
    [(STACK, b"ParleyMQ"), (STACK + SWIFTLET, b"Own teller")],
    ids=["bare", "own"],
)
def test_the_settings_of_amqp_are_not_those_of_a_plugin(source, product, tmp_path, monkeypatch):
    (tmp_path / "teller.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "teller", raising=False)
    with (
        parleymq.Router({"amqp": {"product": "RabbitMQ"}}, plugin="teller") as router,
        socket.create_connection(("127.0.0.1", router.port), timeout=30) as peer,
        peer.makefile("rb") as answer,
    ):
        peer.sendall(b"WHO?")
        assert answer.read() == product
