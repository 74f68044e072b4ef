"""A released stack never changes. With fixed nonces, both ends must say what they always have."""

import functools
from pathlib import Path
from unittest import mock

import pytest

from parleymq.stacks.kit.scram import ScramCaller
from parleymq.stacks.kit.verifier import SCRAM, Verifier
from parleymq.stacks.mgmt.engine import client
from parleymq.stacks.mgmt.engine.features import PUSHED_UPDATES
from parleymq.stacks.mgmt.engine.sealed import pack
from parleymq.stacks.mgmt.engine.server import RouterContext, ServerEnd
from parleymq.stacks.model.errors import NotFound
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire
from testbed.managing import MANAGEMENT_STACKS

VERIFIER = Verifier.of("pencil", b"sixteen byte salt")


class StillWire(Wire):
    def now_ms(self):
        return 0

    def wrote(self):
        pass

    def established(self, beat_ms, silence_ms):
        pass


class FixedLogin(Login):
    def __init__(self, wire):
        super().__init__()
        v = VERIFIER
        keys = (v.salt, v.stored_key, v.server_key, v.iterations)
        self.scram = SCRAM.make_server(lambda name: keys, s_nonce="router")

    def step(self, response, done):
        if not self.reply:
            self.scram.set_client_first(response.decode())
            self.reply = self.scram.get_server_first().encode()
        else:
            self.scram.set_client_final(response.decode())
            self.reply, self.user = self.scram.get_server_final().encode(), "user"
        done()


def converse(stack):
    session, line, said = mock.Mock(), mock.Mock(), []
    context = RouterContext(
        router="a",
        release=stack.version,
        login=lambda wire, mechanism: FixedLogin(wire),
        admit=lambda end, login: (session, VERIFIER),
        monotonic_ms=lambda: 0,
    )
    router = ServerEnd(StillWire("tool", True), stack, context)
    with mock.patch.object(client, "ScramCaller", functools.partial(ScramCaller, nonce="tool")):
        tool = client.ClientEnd(StillWire("router", True), stack, "user", "pencil", "a")

    def exchange():
        while tool.wire.out.size() or router.wire.out.size():
            for arrow, speaker, hearer in ((">", tool, router), ("<", router, tool)):
                if data := b"".join(speaker.wire.out.take()):
                    said.append(f"{arrow} {data.hex()}\n")
                    hearer.feed(data)

    exchange()
    listing, failing = (tool.request("list", "/", "/queues", {"match": "q*"}, 5000) for _ in "12")
    number = tool.call("b", line)
    tool.relay(number, b"there", 5000)
    router.part(listing.id, [{"name": "q"}])
    router.reply(listing.id, pack(None))
    router.refuse(failing.id, NotFound("gone"))
    router.relay(number, b"back")
    router.hang_up(number, NotFound("no route"))
    if PUSHED_UPDATES in stack.features:
        watch = tool.watch("/", "/queues", {}, 1000)
        router.update(watch.id, pack({"changed": [], "removed": ["q"]}))
        tool.unwatch(watch)
    exchange()
    assert (listing.rows, listing.done, str(failing.error)) == ([{"name": "q"}], True, "gone")
    session.relay.assert_called_once_with(number, b"there", 5000)
    line.received.assert_called_once_with(b"back")
    return "".join(said)


@pytest.mark.parametrize("stack", MANAGEMENT_STACKS, ids=lambda stack: stack.name)
def test_both_ends_say_what_was_recorded(stack):
    recording = Path(__file__).parent / "recordings" / f"{stack.version}.txt"
    assert converse(stack) == recording.read_text(), "a change to a stack is a new version"
