"""A plugin whose two versions are told apart only after a field of variable length."""

import socket

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.negotiation import MAGIC, Match, PluginError, Registry, Stack
from parleymq.negotiation.stack import MAX_OPENING_BYTES
from parleymq.stacks.kit.dissector import Dissector
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from testbed.waiting import eventually

SOURCE = """
from functools import partial

from parleymq.plugin import hookimpl
from parleymq.plugin.foreign import Endpoint, ForeignStack, Match
from parleymq.stacks.model.ports.description import Describer, Description

def recognize(version, opening):
    line, ended, _ = opening.partition(b"\\n")
    if not b"HI ".startswith(opening[:3]):
        return Match.NO
    if line == b"HI bug":
        raise RuntimeError("broken on purpose")
    if not ended:
        return Match.MORE
    return Match.YES if line.endswith(b" %d" % version) else Match.NO

class Echo(Endpoint):
    def __init__(self, wire, broker):
        super().__init__(wire)

    def feed(self, data):
        self.wire.out.add(self.wire.stack.encode() + b": " + data)
        self.wire.close()

class Lines(Describer):
    def measure(self, data, position):
        return data[position:].find(b"\\n") + 1

    def describe(self, frame, up):
        return Description("line", {}, frame)

@hookimpl
def parleymq_stacks():
    parts = {"family": "hi", "accept": Echo, "describe": Lines}
    return [ForeignStack(version=v, recognize=partial(recognize, v), **parts) for v in (1, 2)]
"""


@pytest.fixture
def hi_router(install):
    with parleymq.Router(plugin=[install("hi", SOURCE)]) as router:
        yield router


def answer_to(router, *pieces):
    """Send each piece once the router has read the one before it."""

    def received(kernel):
        connections = kernel.get(NetSwiftlet).connections
        return sum(each.received_bytes for each in connections if each.peer == name)

    with socket.create_connection(("127.0.0.1", router.port), 30) as peer:
        name, sent = f"127.0.0.1:{peer.getsockname()[1]}", 0
        for piece in pieces:
            eventually(lambda sent=sent: router.call(received) == sent)
            peer.sendall(piece)
            sent += len(piece)
        return peer.makefile("rb").read()


def one_by_one(data):
    return [bytes([byte]) for byte in data]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("user", [b"a", b"alice in chains"])
def test_the_version_after_the_field_chooses_the_stack(hi_router, user, version):
    opening = b"HI %s %d\n" % (user, version)
    expected = b"hi %d: %s" % (version, opening)
    assert answer_to(hi_router, *one_by_one(opening)) == expected
    assert answer_to(hi_router, opening) == expected


def test_a_version_that_no_stack_has_is_refused(hi_router):
    assert b"unknown protocol" in answer_to(hi_router, b"HI alice", b" 3\n")


def test_a_stack_must_decide_within_the_bound(hi_router):
    longest = b"HI ".ljust(MAX_OPENING_BYTES - 3, b"a")
    assert answer_to(hi_router, longest, b" 2\n").startswith(b"hi 2: ")
    assert b"unknown protocol" in answer_to(hi_router, longest, b"aaa")
    assert b"unknown protocol" in answer_to(hi_router, longest + b"a 2\n")


def test_a_function_that_raises_ends_only_that_connection(hi_router, caplog):
    assert answer_to(hi_router, b"HI bug") == b""
    assert "broken on purpose" in caplog.text
    parleymq.connect(hi_router.url).close()


def test_a_trace_comes_to_the_same_decision(install):
    frames = []

    class Listener:
        def frame(self, up, description, describer):
            frames.append((up, description.data))

    registry = Registry()
    registry.load(install("hi", SOURCE))
    dissector = Dissector(registry, Listener())
    said = [(True, b"HI alice in chains 2\n"), (False, b"OK\n")]
    for up, line in said:
        for byte in one_by_one(line):
            dissector.feed(up, byte)
    assert (dissector.stack, frames) == ("hi 2", said)


CURIOUS = """
from parleymq.negotiation import Match, Stack, hookimpl

@hookimpl
def parleymq_stacks():
    return [Stack(family="curious", version=1, recognize=lambda opening: %s)]
"""


@pytest.mark.parametrize("answer", ["1 / 0", "Match.MORE"])
def test_a_function_cannot_spoil_the_trace_of_a_protocol_with_a_header(install, answer):
    names = []

    class Listener:
        def frame(self, up, description, describer):
            names.append(description.name)

    registry = Registry()
    registry.load("parleymq.stacks.amqp091.stack")
    registry.load(install("curious", CURIOUS % answer))
    dissector = Dissector(registry, Listener())
    dissector.feed(True, b"AMQP\x00\x00\x09\x01")
    dissector.feed(False, b"\x08\x00\x00\x00\x00\x00\x00\xce")
    assert names == ["protocol-header", "heartbeat"]


GREEDY = """
from parleymq.negotiation import Match, Stack, hookimpl

@hookimpl
def parleymq_stacks():
    return [
        Stack(family="greedy", version=1, recognize=lambda opening: Match.YES, %s),
        Stack(family="chess", version=1, headers=(b"e2e4",)),
    ]
"""


def test_no_function_takes_a_hello_or_a_header(install):
    registry = Registry()
    registry.load(install("greedy", GREEDY % ""))
    for opening in (MAGIC[:3], b"e2e"):
        assert registry.identify(opening) == (Match.MORE, None)
    assert registry.identify(MAGIC) == (Match.NO, None)
    assert registry.claimant(b"e2e4").family == "chess"
    assert registry.claimant(b"e2e5").family == "greedy"


def test_headers_and_a_function_together_are_refused(install):
    with pytest.raises(PluginError, match="either headers or recognize"):
        Registry().load(install("greedy", GREEDY % "headers=(b'x',)"))


def test_an_answer_that_is_no_match_is_an_error():
    with pytest.raises(TypeError, match="must return a Match, not True"):
        Stack(family="chess", version=1, recognize=bool).match(b"e")


def test_the_log_says_that_a_retired_one_was_asked_for(hi_router, caplog):
    with Admin(hi_router.url) as admin:
        admin.retire("hi", 1)
    assert answer_to(hi_router, b"HI alice 1\n") == b""
    assert "hi 1 is retired" in caplog.text
