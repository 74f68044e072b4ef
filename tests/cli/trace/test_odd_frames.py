"""What the fuzzer and the test of growth found in the viewer."""

from parleymq.negotiation import Answer, offer
from parleymq.stacks.kit.describe import TableDescriber
from testbed.captures import names, trace_of
from testbed.proxy import DOWN, UP
from testbed.stacks import REGISTRY
from tests.fuzz.speakers import native_frame

STACK = REGISTRY.stacks("smqp")[-1]
HEARTBEAT = native_frame(STACK, "heartbeat", {})


def traced(*said):
    greeting = [(UP, offer("smqp", [STACK]).encode()), (DOWN, Answer(STACK.version).encode())]
    return trace_of(greeting + [(UP, data) for data in said], size=60_000)


def test_numbers_beyond_64_bits_are_shown():
    message = {"properties": {"properties": {"n": 2**64, "huge": 10**5000}}, "body": b""}
    opening = native_frame(STACK, "open_consumer", {})
    credit = native_frame(STACK, "credit", {"count": 2**61})
    trace = traced(native_frame(STACK, "send", {}, [message]), opening, credit * 9)
    assert trace.named("send")[0]["fields"]["messages"][0]["properties"]["n"] == hex(2**64)
    assert len(trace.named("credit")) == 9


def test_a_frame_with_too_many_passwords_is_withheld():
    urls = " ".join(f"a://u:secret{number}@h" for number in range(3000))
    trace = traced(native_frame(STACK, "connect", {"vhost": urls}), HEARTBEAT)
    assert "too much to mask" in trace.text
    assert not trace.reveals("secret1")
    assert trace.named("heartbeat")


def test_overlapping_false_frames_are_not_all_tried(monkeypatch):
    tried, describe = [], TableDescriber.describe
    monkeypatch.setattr(TableDescriber, "describe", lambda *x: tried.append(1) or describe(*x))
    false_start = (10**6).to_bytes(4) + bytes(4) + b"\x91\x01"
    trace = traced(b"\xff" * 9 + false_start * 1000 + bytes(2 * 10**6), HEARTBEAT)
    assert len(tried) < 100
    assert names(trace.frames)[-1] == "heartbeat"
