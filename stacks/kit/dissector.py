"""Dissects one connection's bytes for a trace: finds its stack, cuts frames, and masks them.

Bytes that no describer accepts are counted but never passed on, since they may hold a password.
"""

import re
from collections.abc import Callable
from typing import Any, Final, Protocol

import attrs

from parleymq.negotiation import MAGIC, Answer, Hello, HelloError, Match, Registry, Stack
from parleymq.negotiation.stack import HEADER_BYTES
from parleymq.stacks.model.errors import LimitExceeded, ParleyError
from parleymq.stacks.model.ports.description import Describer, Description, shown
from parleymq.stacks.model.ports.foreign import ForeignStack

from .table import TableStack

MAX_FRAME_BYTES: Final = 130 * 1024 * 1024
_MAX_SEARCH_BYTES: Final = 4 * 1024 * 1024
"""How far to look for a known protocol, and the largest frame to resynchronize on."""
_MAX_WASTED_BYTES: Final = 8 * _MAX_SEARCH_BYTES
_TRIES_PER_BYTE: Final = 8
_LANDMARK_BYTES: Final = 24
_NAME_BYTES: Final = 4
"""The headers of one protocol's versions begin with this many common bytes."""
_TLS_RECORD: Final = re.compile(rb"[\x14-\x17]\x03[\x00-\x04]|AMQP\x02\x01\0\0")
_UNREADABLE: Final = (ParleyError, ValueError, TypeError, RecursionError)


class FrameListener(Protocol):
    def frame(self, up: bool, description: Description, describer: Describer | None) -> None:
        """Take a decoded frame. The describer is None for a hello and its answer."""

    def mark(self, up: bool, name: str, text: str, skipped_bytes: int) -> None:
        """Take an event that is no frame: `undecodable`, `skipped`, `encrypted` or `unknown`."""


@attrs.define
class _OneWayStream:
    """The state of one direction of the connection. `up` is from the side that opened it."""

    up: bool
    parts: list[bytes] = attrs.field(factory=list)
    held: int = 0
    needed: int = 1
    is_opening: bool = True
    out_of_sync: bool = False
    skipped: int = 0
    unclaimed: bytes = b""
    """The stream's first bytes, if no stack claims them."""


class Dissector:
    """Is fed both directions of one connection, and passes each frame to its listener."""

    def __init__(self, registry: Registry, listener: FrameListener) -> None:
        self.stack = ""
        self.hello: Hello | None = None
        self.answer: Answer | None = None
        self._registry = registry
        self._listener = listener
        self._new_describer: Callable[[], Describer] | None = None
        self._describer: Describer | None = None
        self._streams = (_OneWayStream(False), _OneWayStream(True))
        self._has_given_up = False
        self._reply_has_no_header = False
        self._search_budget = _MAX_WASTED_BYTES
        """How many more bytes may be spent on trying frames that turn out not to decode.

        Such frames can overlap, and trying each would take quadratic time.
        """

    def join(self, stack: Stack) -> None:
        """Begin in the middle of a connection whose stack is known."""
        self._choose(stack, True)
        for stream in self._streams:
            stream.is_opening, stream.out_of_sync = False, True

    def feed(self, up: bool, data: bytes) -> None:
        if self._has_given_up:
            return
        stream = self._streams[up]
        stream.parts.append(data)
        stream.held += len(data)
        self._search_budget = min(
            self._search_budget + _TRIES_PER_BYTE * len(data), _MAX_WASTED_BYTES
        )
        if stream.held >= stream.needed:
            self._read(stream, False)

    def held(self) -> int:
        """Return how many bytes wait for the rest of their frame."""
        return self._streams[0].held + self._streams[1].held

    def interrupt(self, up: bool) -> int:
        """Report a gap or the end of the stream. Return how many bytes of a frame are lost."""
        stream = self._streams[up]
        if stream.out_of_sync:
            self._read(stream, True)
            self._report_skipped(stream)
        held = stream.held
        stream.parts, stream.held, stream.needed = [], 0, 1
        stream.is_opening, stream.out_of_sync = False, True
        return held if self._describer else 0

    def _read(self, stream: _OneWayStream, is_last: bool) -> None:
        data = b"".join(stream.parts)
        at, stream.needed = 0, 0
        while at < len(data) and not stream.needed and not self._has_given_up:
            if stream.is_opening:
                at = self._open(stream, data)
            elif stream.out_of_sync:
                at = self._search(stream, data, at, is_last)
            else:
                at = self._read_frame(stream, data, at)
        rest = b"" if self._has_given_up else data[at:]
        stream.parts, stream.held = [rest] if rest else [], len(rest)

    def _open(self, stream: _OneWayStream, data: bytes) -> int:
        if self._reply_has_no_header:
            stream.is_opening = False
            return 0
        # A `recognize` function is written for a client's bytes, so it never sees a server's.
        match, stack = self._registry.identify(data, lambda each: stream.up or bool(each.headers))
        if match is Match.MORE or (stack is None and len(data) < HEADER_BYTES):
            stream.needed = len(data) + 1
            return 0
        stream.is_opening = False
        if data.startswith(MAGIC):
            return self._read_greeting(stream, data)
        if self._describer is not None:
            stream.out_of_sync = stack is None
            return 0
        if stack is not None:
            self._choose(stack, stream.up)
            self._reply_has_no_header = not stack.headers
            if not stream.up and self._streams[True].unclaimed == data[:_NAME_BYTES]:
                description = Description("protocol-header", {}, data[:HEADER_BYTES])
                description.refusal = (
                    f"the header is not served, and the server offers {stack.name}"
                )
                self._listener.frame(False, description, None)
                return HEADER_BYTES
        elif _TLS_RECORD.match(data):
            self._give_up(
                stream.up, "encrypted", "TLS hides this connection; trace it live instead"
            )
        else:
            stream.out_of_sync, stream.unclaimed = True, data[:_NAME_BYTES]
        return 0

    def _read_greeting(self, stream: _OneWayStream, data: bytes) -> int:
        try:
            read = Hello.decode(data) if stream.up else Answer.decode(data)
        except HelloError as error:
            self._listener.mark(stream.up, "undecodable", str(error), 0)
            stream.out_of_sync = True
            return 0
        if read is None:
            stream.is_opening, stream.needed = True, len(data) + 1
            return 0
        greeting, size = read[0], len(data) - len(read[1])
        fields: dict[str, Any] = shown(attrs.asdict(greeting))
        description = Description("hello" if stream.up else "answer", fields, data[:size])
        if isinstance(greeting, Hello):
            self.hello, self.stack = greeting, greeting.family
        else:
            self.answer = greeting
            self._agree(greeting, description)
        self._listener.frame(stream.up, description, None)
        if self._describer is not None and self._streams[True].held and not stream.up:
            self._read(self._streams[True], False)
        elif not stream.up and self._describer is None and not description.refusal:
            self._give_up(False, "unknown", f"{self.stack} is not installed; name it with --plugin")
        return size

    def _agree(self, answer: Answer, description: Description) -> None:
        hello = self.hello or Hello("an unknown family", ())
        if not answer.version:
            offered, served = list(hello.versions), list(answer.served)
            versions = f"{hello.family} {offered} was offered, but the other side serves {served}"
            description.refusal = answer.reason or versions
            return
        self.stack = f"{hello.family} {answer.version}"
        for stack in self._registry.stacks(hello.family, TableStack):
            if stack.version == answer.version:
                self._choose(stack, False)

    def _choose(self, stack: Stack, up: bool) -> None:
        self.stack = stack.name
        self._new_describer = _describer_factory(stack)
        if self._new_describer is None:
            self._give_up(up, "unknown", f"{stack.name} does not describe its frames")
        else:
            self._describer = self._new_describer()

    def _read_frame(self, stream: _OneWayStream, data: bytes, at: int) -> int:
        describer = self._describer
        if describer is None:
            # Frames that follow a hello wait for its answer.
            stream.out_of_sync = len(data) > _MAX_SEARCH_BYTES
            stream.needed = 0 if stream.out_of_sync else len(data) - at + 1
            return at
        size = 0
        try:
            size = describer.measure(data, at)
            if size > MAX_FRAME_BYTES:
                raise LimitExceeded(f"a frame of {size} bytes is over the limit of a trace")
            if not size or at + size > len(data):
                stream.needed = size or len(data) - at + 1
                return at
            description = describer.describe(data[at : at + size], stream.up)
        except _UNREADABLE as error:
            # Only our own errors are sure to quote none of the bytes.
            text = str(error) if isinstance(error, ParleyError) else "a frame does not decode"
            self._listener.mark(stream.up, "undecodable", text, 1)
            stream.out_of_sync = True
            self._search_budget -= size if at + size <= len(data) else 0
            return at + 1
        self._listener.frame(stream.up, description, describer)
        return at + size

    def _search(self, stream: _OneWayStream, data: bytes, at: int, is_last: bool) -> int:
        """Skip to the first frame that decodes."""
        found, stack, stream.needed = len(data), None, 0
        for candidate in [None] if self._new_describer else self._foreign_stacks():
            make = self._new_describer if candidate is None else _describer_factory(candidate)
            trial = None if make is None else make()
            if trial is None or (candidate is not None and not trial.is_distinctive):
                continue
            found_frame = self._find_frame(trial, data, at, stream.up, is_last)
            if found_frame and found_frame[0] < found:
                (found, stream.needed), stack = found_frame, candidate
        if found == len(data) and not is_last:
            found = max(at, len(data) - _LANDMARK_BYTES)
            stream.needed = len(data) - found + 1
        stream.skipped += found - at
        if found < len(data) and not stream.needed:
            if stack is not None:
                self._choose(stack, stream.up)
            stream.out_of_sync = False
            self._report_skipped(stream)
        elif self._describer is None and stream.skipped > _MAX_SEARCH_BYTES:
            self._has_given_up = True
        return found

    def _find_frame(
        self, trial: Describer, data: bytes, at: int, up: bool, is_last: bool
    ) -> tuple[int, int] | None:
        """Find the first frame that decodes, and return where it begins and 0.

        For an incomplete candidate, return where it begins and how many bytes it needs.
        """
        while (
            trial.landmark
            and self._search_budget > 0
            and (match := trial.landmark.search(data, at))
        ):
            start, size = match.start(), 0
            at = start + 1
            try:
                size = trial.measure(data, start)
                if size and start + size <= len(data):
                    trial.describe(data[start : start + size], up)
                    return start, 0
            except _UNREADABLE:
                self._search_budget -= size
                continue
            if size <= _MAX_SEARCH_BYTES and not is_last:
                return start, size or len(data) - start + 1
        return None

    def _foreign_stacks(self) -> list[Stack | None]:
        families = [] if self.hello else self._registry.families()
        return [s for family in families for s in self._registry.stacks(family, ForeignStack)]

    def _report_skipped(self, stream: _OneWayStream) -> None:
        if stream.skipped and self._describer is not None:
            text = f"{stream.skipped} bytes belong to no whole frame"
            self._listener.mark(stream.up, "skipped", text, stream.skipped)
            stream.skipped = 0

    def _give_up(self, up: bool, name: str, text: str) -> None:
        self._has_given_up = True
        self._listener.mark(up, name, text, 0)


def _describer_factory(stack: Stack) -> Callable[[], Describer] | None:
    if isinstance(stack, TableStack):
        return stack.describer
    return stack.describe if isinstance(stack, ForeignStack) else None
