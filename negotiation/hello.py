"""The one request that has no version, and its answer.

Both are the magic, a 32-bit big-endian length and a msgpack map. Unknown keys are ignored, which
is why this layout never has to change.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import attrs
import msgpack

from .errors import HelloError, VersionRefused
from .stack import Stack

MAGIC = b"PARLEYMQ"
PREFIX_BYTES = len(MAGIC) + 4
MAX_HELLO_BYTES = 16 * 1024

S = TypeVar("S", bound=Stack)


@attrs.frozen
class Hello:
    family: str
    versions: tuple[int, ...]
    agent: str = ""
    marks: tuple[str, ...] = ()
    """The mark of each offered version, in the same order."""

    def encode(self) -> bytes:
        return _frame(attrs.asdict(self))

    @classmethod
    def decode(cls, data: bytes) -> tuple[Self, bytes] | None:
        """The hello and the bytes after it, or None while it is incomplete."""
        if (read := _unframe(data)) is None:
            return None
        fields, rest = read
        return cls(
            _one(fields, "family", str),
            _many(fields, "versions", int),
            _one(fields, "agent", str, ""),
            _many(fields, "marks", str),
        ), rest


@attrs.frozen
class Answer:
    version: int
    """The highest common version, or 0 for a refusal."""
    served: tuple[int, ...] = ()
    agent: str = ""
    reason: str = ""
    """Why the hello was refused, where the versions are not the cause."""

    def encode(self) -> bytes:
        return _frame(attrs.asdict(self))

    @classmethod
    def decode(cls, data: bytes) -> tuple[Self, bytes] | None:
        """The answer and the bytes after it, or None while it is incomplete."""
        if (read := _unframe(data)) is None:
            return None
        fields, rest = read
        return cls(
            _one(fields, "version", int),
            _many(fields, "served", int),
            _one(fields, "agent", str, ""),
            _one(fields, "reason", str, ""),
        ), rest


def offer(family: str, stacks: Sequence[Stack], agent: str = "") -> Hello:
    return Hello(family, tuple(s.version for s in stacks), agent, tuple(s.mark for s in stacks))


def answer(hello: Hello, served: Sequence[S], agent: str = "") -> tuple[Answer, S | None]:
    """The answer to send, and the stack that runs after it."""
    marks = dict(zip(hello.versions, hello.marks, strict=False))
    offered = [stack for stack in served if stack.version in hello.versions]
    common = [s for s in offered if not s.mark or marks.get(s.version, "") in ("", s.mark)]
    versions = tuple(sorted(stack.version for stack in served))
    if not common:
        reason = f"the two sides have different stacks named {offered[-1].name}" if offered else ""
        return Answer(0, versions, agent, reason), None
    chosen = max(common, key=lambda stack: stack.version)
    return Answer(chosen.version, versions, agent), chosen


def choose(family: str, offered: Sequence[S], reply: Answer) -> S:
    """The stack that the other side's answer selects."""
    for stack in offered:
        if stack.version == reply.version:
            return stack
    if reply.reason:
        raise HelloError(f"the hello was refused: {reply.reason!r}")
    if reply.version:
        raise HelloError(f"the answer selects {family} {reply.version}, which was not offered")
    raise VersionRefused(family, (stack.version for stack in offered), reply.served)


def _frame(fields: Mapping[str, object]) -> bytes:
    payload: bytes = msgpack.packb(fields)
    return MAGIC + len(payload).to_bytes(4, "big") + payload


def _unframe(data: bytes) -> tuple[dict[str, Any], bytes] | None:
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise HelloError(f"expected {MAGIC!r}, got {data[: len(MAGIC)]!r}")
    if len(data) < PREFIX_BYTES:
        return None
    size = int.from_bytes(data[len(MAGIC) : PREFIX_BYTES], "big")
    if size > MAX_HELLO_BYTES:
        raise HelloError(f"a hello of {size} bytes is over the limit of {MAX_HELLO_BYTES}")
    end = PREFIX_BYTES + size
    if len(data) < end:
        return None
    try:
        fields = msgpack.unpackb(data[PREFIX_BYTES:end], strict_map_key=False)
    except (ValueError, TypeError) as error:
        raise HelloError(f"the hello is not valid msgpack ({type(error).__name__})") from error
    if not isinstance(fields, dict):
        raise HelloError("the hello is not a map")
    return fields, data[end:]


def _one(fields: dict[str, Any], key: str, kind: type, default: object = None) -> Any:
    value = fields.get(key, default)
    if type(value) is not kind:
        raise HelloError(f"{key!r} must be of type {kind.__name__}")
    return value


def _many(fields: dict[str, Any], key: str, kind: type) -> tuple[Any, ...]:
    values = fields.get(key, [])
    if not isinstance(values, list) or any(type(value) is not kind for value in values):
        raise HelloError(f"{key!r} must be a list of {kind.__name__}")
    return tuple(values)
