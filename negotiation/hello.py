"""The one request that has no version, and its answer.

Both are the magic, a 32-bit big-endian length and a msgpack map. Unknown keys are ignored, which
is why this layout never has to change.
"""

from collections.abc import Sequence
from typing import Any, Generic, Self, TypeVar, cast, get_args

import attrs
import msgpack

from .errors import HelloError, VersionRefused
from .stack import Stack
from .unpacking import unpack_untrusted

MAGIC = b"PARLEYMQ"
PREFIX_BYTES = len(MAGIC) + 4
MAX_HELLO_BYTES = 16 * 1024

S = TypeVar("S", bound=Stack)


@attrs.frozen
class _Greeting:
    """The base of the hello and its answer, whose fields are the keys of the msgpack map.

    Each field is text, a number, or a tuple of either.
    """

    def encode(self) -> bytes:
        payload: bytes = msgpack.packb(attrs.asdict(self))
        return MAGIC + len(payload).to_bytes(4, "big") + payload

    @classmethod
    def decode(cls, data: bytes) -> tuple[Self, bytes] | None:
        """Return the decoded object and the bytes after it, or None while it is incomplete."""
        if (read := _unframe(data)) is None:
            return None
        fields, rest = read
        return cls(*(_value_of(field, fields) for field in attrs.fields(cls))), rest


@attrs.frozen
class Hello(_Greeting):
    family: str
    versions: tuple[int, ...]
    agent: str = ""
    marks: tuple[str, ...] = ()
    """The mark of each offered version, in the same order."""


@attrs.frozen
class Answer(_Greeting):
    version: int
    """The highest common version, or 0 for a refusal."""
    served: tuple[int, ...] = ()
    agent: str = ""
    reason: str = ""
    """Why the hello was refused, where the versions are not the cause."""


def offer(family: str, stacks: Sequence[Stack], agent: str = "") -> Hello:
    return Hello(family, tuple(s.version for s in stacks), agent, tuple(s.mark for s in stacks))


def answer(hello: Hello, served: Sequence[S], agent: str = "") -> tuple[Answer, S | None]:
    """Return the answer to send, and the stack that runs after it unless it is a refusal."""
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
    """Return the stack that the other side's answer selects, or raise for a refusal."""
    for stack in offered:
        if stack.version == reply.version:
            return stack
    if reply.reason:
        raise HelloError(f"the hello was refused: {reply.reason!r}")
    if reply.version:
        raise HelloError(f"the answer selects {family} {reply.version}, which was not offered")
    raise VersionRefused(family, (stack.version for stack in offered), reply.served)


@attrs.frozen
class Agreement(Generic[S]):
    """What the calling side knows once its hello has been accepted."""

    stack: S
    answer: Answer
    rest: bytes
    """The bytes that came after the answer, which belong to the stack."""


class OutgoingHello(Generic[S]):
    """The calling side of a negotiation. Send `encode()`, then give what arrives to `receive`."""

    def __init__(self, family: str, offered: Sequence[S], agent: str = "") -> None:
        self._family = family
        self._offered = offered
        self._agent = agent
        self._received = b""

    def encode(self) -> bytes:
        return offer(self._family, self._offered, self._agent).encode()

    def has_received(self) -> bool:
        """Return whether the other side has sent anything at all."""
        return bool(self._received)

    def receive(self, data: bytes) -> Agreement[S] | None:
        """Return None until the answer is whole. A refusal raises a NegotiationError."""
        self._received += data
        return self._agree(self._received)

    def accept(self, message: bytes) -> S:
        """Return the stack that an answer selects, where answers arrive as whole messages."""
        agreement = self._agree(message)
        if agreement is None:
            raise HelloError("the hello or its answer is cut short")
        return agreement.stack

    def _agree(self, data: bytes) -> Agreement[S] | None:
        if (read := Answer.decode(data)) is None:
            return None
        reply, rest = read
        return Agreement(choose(self._family, self._offered, reply), reply, rest)


def _unframe(data: bytes) -> tuple[dict[str, Any], bytes] | None:
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise HelloError(
            f"the other side began with {data[: len(MAGIC)]!r}, and not with ParleyMQ's hello:"
            " is this another program's port?"
        )
    if len(data) < PREFIX_BYTES:
        return None
    size = int.from_bytes(data[len(MAGIC) : PREFIX_BYTES], "big")
    if size > MAX_HELLO_BYTES:
        raise HelloError(f"a hello of {size} bytes is over the limit of {MAX_HELLO_BYTES}")
    end = PREFIX_BYTES + size
    if len(data) < end:
        return None
    try:
        fields = unpack_untrusted(data[PREFIX_BYTES:end])
    except ValueError as error:
        raise HelloError(f"the hello is not valid msgpack: {error}") from error
    if not isinstance(fields, dict):
        raise HelloError("the hello is not a map")
    return fields, data[end:]


def _value_of(field: "attrs.Attribute[Any]", fields: dict[str, Any]) -> Any:
    if kinds := get_args(field.type):
        values = fields.get(field.name, [])
        if not isinstance(values, list) or any(type(value) is not kinds[0] for value in values):
            raise HelloError(f"{field.name!r} must be a list of {kinds[0].__name__}")
        return tuple(values)
    value, kind = fields.get(field.name, field.default), cast(type, field.type)
    if type(value) is not kind:
        raise HelloError(f"{field.name!r} must be of type {kind.__name__}")
    return value
