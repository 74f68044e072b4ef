"""Whichever method of a plugin's stack raises, only its own connection ends."""

import socket

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.store.disk import Disk

SOURCE = """
from parleymq.plugin import hookimpl
from parleymq.plugin.foreign import Consume, Consumer, Destination, Endpoint, ForeignStack

def broken(*arguments):
    raise RuntimeError("broken on purpose")

class Taker(Consumer):
    def deliver(self, message, subscription):
        pass

class Fragile(Endpoint):
    def __init__(self, wire, broker):
        super().__init__(wire)
        login = broker.login(wire, "ANONYMOUS")
        login.step(b"", lambda: None)
        self.client = broker.open(wire, login, "/")

    def feed(self, data):
        self.client.consumer(Destination("orders"), Taker(), Consume()).wake()
        self.wire.established(1, 0)
        self.wire.out.add(b"!")
        self.wire.wrote()

    def lost(self):
        self.client.close()

@hookimpl
def parleymq_stacks():
    return [ForeignStack(family="fragile", version=1, headers=(b"FRAGILE",), accept=Fragile)]
"""


@pytest.mark.parametrize(
    "methods",
    [
        "Fragile.flush",
        "Fragile.beat",
        "Fragile.blocked",
        "Taker.wants",
        "Taker.deliver",
        "Taker.cancelled",
        "Taker.deliver = Fragile.fail",
    ],
)
def test_only_its_own_connection_ends(methods, install, monkeypatch):
    with (
        parleymq.Router(plugin=[install("fragile", f"{SOURCE}{methods} = broken")]) as router,
        parleymq.connect(router.url, reconnect=False) as bystander,
        socket.create_connection(("127.0.0.1", router.port), 30) as peer,
        Admin(router.url) as admin,
    ):
        peer.sendall(b"FRAGILE")
        assert peer.recv(1) == b"!"
        bystander.session().send("orders", "first")
        admin.delete("/queues/orders")
        with monkeypatch.context() as patches:
            if methods.endswith("blocked"):
                patches.setattr(Disk, "space", lambda disk: (0, 2**40))
            assert peer.recv(1) == b""
        bystander.session().send("orders", "second")
