import contextlib
import subprocess
import sys

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parleymq.negotiation import (
    MAGIC,
    Answer,
    Hello,
    HelloError,
    Stack,
    VersionRefused,
    answer,
    choose,
    offer,
)

SEEDED = settings(derandomize=True, deadline=None, database=None)


def stacks(*versions):
    return [Stack(family="chess", version=version) for version in versions]


def framed(payload):
    return MAGIC + len(payload).to_bytes(4) + payload


def test_the_bytes_are_frozen():
    assert Hello("chess", (1, 400), "me", ("", "ab")).encode() == (
        b"PARLEYMQ\0\0\0\x30\x84\xa6family\xa5chess\xa8versions\x92\x01\xcd\x01\x90"
        b"\xa5agent\xa2me\xa5marks\x92\xa0\xa2ab"
    )
    assert Answer(1, (1, 2), "you").encode() == (
        b"PARLEYMQ\0\0\0\x26\x84\xa7version\x01\xa6served\x92\x01\x02\xa5agent\xa3you\xa6reason\xa0"
    )


def test_unknown_keys_are_ignored_and_optional_ones_may_be_missing():
    later = {"family": "chess", "versions": [1], "version": 1, "clock": {"ms": 5}, 7: None}
    data = framed(msgpack.packb(later)) + b"rest"
    assert Hello.decode(data) == (Hello("chess", (1,)), b"rest")
    assert Answer.decode(data) == (Answer(1), b"rest")


def test_any_part_of_a_hello_waits_for_more():
    data = offer("chess", stacks(1, 2)).encode()
    assert [Hello.decode(data[:size]) for size in range(len(data))] == [None] * len(data)


@SEEDED
@given(*[st.lists(st.integers(1, 8), unique=True)] * 2)
def test_both_sides_take_the_highest_common_version(offered, served):
    ours = stacks(*offered)
    reply, theirs = answer(Hello.decode(offer("chess", ours).encode())[0], stacks(*served))
    reply = Answer.decode(reply.encode())[0]
    if common := set(offered) & set(served):
        assert choose("chess", ours, reply).version == theirs.version == max(common)
    else:
        assert theirs is None
        with pytest.raises(VersionRefused) as raised:
            choose("chess", ours, reply)
        assert raised.value.served == tuple(sorted(served))


def test_a_refusal_lists_both_sides():
    reply, _ = answer(offer("chess", stacks(1)), stacks(2, 3))
    with pytest.raises(VersionRefused, match="offered 1, but the other side serves 2, 3"):
        choose("chess", stacks(1), reply)


def test_unrelated_stacks_of_one_number_are_passed_over():
    class Marked(Stack):
        mark = "ours"

    served = [*stacks(1), Marked(family="chess", version=2)]
    assert answer(Hello("chess", (1, 2), marks=("", "theirs")), served)[0].version == 1
    assert answer(Hello("chess", (1, 2)), served)[0].version == 2
    reply, _ = answer(Hello("chess", (2,), marks=("theirs",)), served)
    with pytest.raises(HelloError, match="different stacks named chess 2"):
        choose("chess", stacks(2), reply)


def test_an_answer_must_select_what_was_offered():
    with pytest.raises(HelloError, match="chess 9, which was not offered"):
        choose("chess", stacks(1), Answer(9))


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"G", "began with b'G', and not with ParleyMQ's hello"),
        (MAGIC + b"\xff" * 4, "over the limit"),
        (framed(b"\xc1"), "not valid msgpack"),
        (framed(b"\x91" * 5000), "not valid msgpack"),
        (framed(b"\x81\x80\x01"), "not valid msgpack"),
        (framed(b"\x90"), "not a map"),
        (framed(msgpack.packb({"versions": [1]})), "'family' must be"),
        (framed(msgpack.packb({"family": "chess", "versions": [True]})), "'versions' must be"),
    ],
    ids=range(8),
)
def test_what_is_not_a_hello_is_named(data, problem):
    with pytest.raises(HelloError, match=problem):
        Hello.decode(data)


@SEEDED
@given(st.integers(0, 40), st.binary(min_size=1, max_size=4))
def test_a_garbled_hello_raises_nothing_else(at, noise):
    data = bytearray(offer("chess", stacks(1, 2)).encode())
    data[12 + at : 12 + at + len(noise)] = noise
    with contextlib.suppress(HelloError):
        hello, rest = Hello.decode(bytes(data))
        assert (type(hello.family), rest) == (str, b"")


def test_it_is_usable_without_the_rest():
    program = "import sys, parleymq.negotiation; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    folders = {name.split(".")[1] for name in modules if name.startswith("parleymq.")}
    assert folders == {"negotiation"}
