"""A table stack negotiated and run inside messages instead of over a socket.

A message's body is a hello, an answer, or a 32-bit big-endian version and one frame of that
version. Since each body names its version, the answering side keeps nothing between messages: a
conversation survives a lost message, a new route and a restart.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Generic, TypeVar

import attrs

from parleymq import negotiation
from parleymq.negotiation import MAGIC, Answer, Hello, HelloError, VersionRefused
from parleymq.negotiation.hello import OutgoingHello
from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.errors import ProtocolError

from .codec import LENGTH_BYTES, Codec, Decoded
from .identity import AGENT
from .table import TableStack

S = TypeVar("S", bound=TableStack)
T = TypeVar("T")

_VERSION_BYTES: Final = 4


def pack(stack: TableStack, name: str, fields: Mapping[str, Any]) -> bytes:
    """Return the body of a message that carries one frame."""
    out = Outbox()
    out.add(stack.version.to_bytes(_VERSION_BYTES, "big"))
    Codec(stack.table).encode(out, name, dict(fields))
    return b"".join(out.take())


@attrs.frozen
class CarriedRequest(Generic[S]):
    stack: S
    name: str
    fields: dict[str, Any]


def receive(family: str, served: Sequence[S], body: bytes) -> CarriedRequest[S] | bytes:
    """Read a body on the server's side.

    Return a request to act on, or the body of an answer or refusal to send back.
    """
    versions = tuple(stack.version for stack in served)
    try:
        if body.startswith(MAGIC):
            hello = _require_complete(Hello.decode(body))
            answer, _ = negotiation.answer(hello, served if hello.family == family else [], AGENT)
            return answer.encode()
        for stack in served:
            if stack.version == _version_of(body):
                frame = _unpack(stack, body, going_up=True)
                return CarriedRequest(stack, frame.name, frame.fields)
    except (HelloError, ProtocolError) as error:
        return Answer(0, versions, AGENT, str(error)).encode()
    return Answer(0, versions, AGENT).encode()


class CarriedClient(Generic[S]):
    """The client's side. It sends `hello()` and gives the reply to `accept`, before any frame."""

    def __init__(self, family: str, offered: Sequence[S]) -> None:
        self._family = family
        self._hello = OutgoingHello(family, offered, AGENT)
        self.stack: S | None = None
        """None until an answer is accepted, and again once the other side refuses its version."""

    def hello(self) -> bytes:
        return self._hello.encode()

    def accept(self, body: bytes) -> S:
        self.stack = self._hello.accept(body)
        return self.stack

    def pack(self, name: str, fields: Mapping[str, Any]) -> bytes:
        return pack(self._chosen(), name, fields)

    def unpack(self, body: bytes) -> Decoded:
        """Decode a reply. VersionRefused means that the server has changed: say hello again."""
        stack = self._chosen()
        if body.startswith(MAGIC):
            refusal = _require_complete(Answer.decode(body))
            if refusal.reason or refusal.version:
                raise ProtocolError(refusal.reason or "an answer came where a frame was due")
            self.stack = None
            raise VersionRefused(self._family, [stack.version], refusal.served)
        if _version_of(body) != stack.version:
            raise ProtocolError(f"a reply is not one of {stack.name}")
        return _unpack(stack, body, going_up=False)

    def _chosen(self) -> S:
        if self.stack is None:
            raise ProtocolError(f"no {self._family} version has been agreed")
        return self.stack


def _require_complete(read: tuple[T, bytes] | None) -> T:
    if read is None:
        raise HelloError("the hello or its answer is cut short")
    return read[0]


def _version_of(body: bytes) -> int:
    return int.from_bytes(body[:_VERSION_BYTES], "big")


def _unpack(stack: TableStack, body: bytes, going_up: bool) -> Decoded:
    start = _VERSION_BYTES + LENGTH_BYTES
    if start + int.from_bytes(body[_VERSION_BYTES:start], "big") != len(body):
        raise ProtocolError("a message must hold exactly one frame")
    decoded = Codec(stack.table).decode(body, start, len(body), 0)
    if not (decoded.frame.goes_up if going_up else decoded.frame.goes_down):
        raise ProtocolError(f"{decoded.name} goes in the other direction")
    return decoded
