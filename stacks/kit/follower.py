"""Follows one connection's bytes for a trace: finds its stack, cuts frames, and masks them.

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
"""How far to look for a known protocol, and the largest frame that can be a way in."""
_MAX_WASTED_BYTES: Final = 8 * _MAX_SEARCH_BYTES
_TRIES_A_BYTE: Final = 8
_LANDMARK_BYTES: Final = 24
_NAME_BYTES: Final = 4
"""What the headers of one protocol's versions have in common."""
_TLS_RECORD: Final = re.compile(rb"[\x14-\x17]\x03[\x00-\x04]|AMQP\x02\x01\0\0")
_UNREADABLE: Final = (ParleyError, ValueError, TypeError, RecursionError)


class Listener(Protocol):
    def frame(self, up: bool, told: Description, describer: Describer | None) -> None:
        """The describer is None for a hello and its answer."""

    def mark(self, up: bool, name: str, text: str, skipped_bytes: int) -> None:
        """Something other than a frame: `undecodable`, `skipped`, `encrypted` or `unknown`."""


@attrs.define
class _Way:
    up: bool
    parts: list[bytes] = attrs.field(factory=list)
    held: int = 0
    needed: int = 1
    is_opening: bool = True
    is_lost: bool = False
    skipped: int = 0
    unclaimed: bytes = b""
    """How it began, if no stack claims that."""


class Follower:
    def __init__(self, registry: Registry, listener: Listener) -> None:
        self.stack = ""
        self.hello: Hello | None = None
        self.answer: Answer | None = None
        self._registry = registry
        self._listener = listener
        self._make: Callable[[], Describer] | None = None
        self._describer: Describer | None = None
        self._ways = (_Way(False), _Way(True))
        self._has_given_up = False
        self._reply_has_no_header = False
        self._patience = _MAX_WASTED_BYTES
        """Frames that do not decode can overlap, and trying each would take quadratic time."""

    def join(self, stack: Stack) -> None:
        """Begin in the middle of a connection whose stack is known."""
        self._choose(stack, True)
        for way in self._ways:
            way.is_opening, way.is_lost = False, True

    def feed(self, up: bool, data: bytes) -> None:
        if self._has_given_up:
            return
        way = self._ways[up]
        way.parts.append(data)
        way.held += len(data)
        self._patience = min(self._patience + _TRIES_A_BYTE * len(data), _MAX_WASTED_BYTES)
        if way.held >= way.needed:
            self._read(way, False)

    def held(self) -> int:
        """The bytes that wait for the rest of their frame."""
        return self._ways[0].held + self._ways[1].held

    def interrupt(self, up: bool) -> int:
        """Bytes are missing here, or there are no more. Returns how many of a frame are lost."""
        way = self._ways[up]
        if way.is_lost:
            self._read(way, True)
            self._report_skipped(way)
        held = way.held
        way.parts, way.held, way.needed = [], 0, 1
        way.is_opening, way.is_lost = False, True
        return held if self._describer else 0

    def _read(self, way: _Way, is_last: bool) -> None:
        data = b"".join(way.parts)
        at, way.needed = 0, 0
        while at < len(data) and not way.needed and not self._has_given_up:
            if way.is_opening:
                at = self._open(way, data)
            elif way.is_lost:
                at = self._search(way, data, at, is_last)
            else:
                at = self._cut(way, data, at)
        rest = b"" if self._has_given_up else data[at:]
        way.parts, way.held = [rest] if rest else [], len(rest)

    def _open(self, way: _Way, data: bytes) -> int:
        if self._reply_has_no_header:
            way.is_opening = False
            return 0
        match, stack = self._registry.identify(data)
        if match is Match.MORE or (stack is None and len(data) < HEADER_BYTES):
            way.needed = len(data) + 1
            return 0
        way.is_opening = False
        if data.startswith(MAGIC):
            return self._greet(way, data)
        if self._describer is not None:
            way.is_lost = stack is None
            return 0
        if stack is not None:
            self._choose(stack, way.up)
            self._reply_has_no_header = way.up and not stack.headers
            if not way.up and self._ways[True].unclaimed == data[:_NAME_BYTES]:
                told = Description("protocol-header", {}, data[:HEADER_BYTES])
                told.refusal = f"the header is not served, and the server offers {stack.name}"
                self._listener.frame(False, told, None)
                return HEADER_BYTES
        elif _TLS_RECORD.match(data):
            self._give_up(way.up, "encrypted", "TLS hides this connection; trace it live instead")
        else:
            way.is_lost, way.unclaimed = True, data[:_NAME_BYTES]
        return 0

    def _greet(self, way: _Way, data: bytes) -> int:
        try:
            read = Hello.decode(data) if way.up else Answer.decode(data)
        except HelloError as error:
            self._listener.mark(way.up, "undecodable", str(error), 0)
            way.is_lost = True
            return 0
        if read is None:
            way.is_opening, way.needed = True, len(data) + 1
            return 0
        greeting, size = read[0], len(data) - len(read[1])
        fields: dict[str, Any] = shown(attrs.asdict(greeting))
        told = Description("hello" if way.up else "answer", fields, data[:size])
        if isinstance(greeting, Hello):
            self.hello, self.stack = greeting, greeting.family
        else:
            self.answer = greeting
            self._agree(greeting, told)
        self._listener.frame(way.up, told, None)
        if self._describer is not None and self._ways[True].held and not way.up:
            self._read(self._ways[True], False)
        elif not way.up and self._describer is None and not told.refusal:
            self._give_up(False, "unknown", f"{self.stack} is not installed; name it with --plugin")
        return size

    def _agree(self, answer: Answer, told: Description) -> None:
        hello = self.hello or Hello("an unknown family", ())
        if not answer.version:
            offered, served = list(hello.versions), list(answer.served)
            versions = f"{hello.family} {offered} was offered, but the other side serves {served}"
            told.refusal = answer.reason or versions
            return
        self.stack = f"{hello.family} {answer.version}"
        for stack in self._registry.stacks(hello.family, TableStack):
            if stack.version == answer.version:
                self._choose(stack, False)

    def _choose(self, stack: Stack, up: bool) -> None:
        self.stack = stack.name
        self._make = _maker(stack)
        if self._make is None:
            self._give_up(up, "unknown", f"{stack.name} does not describe its frames")
        else:
            self._describer = self._make()

    def _cut(self, way: _Way, data: bytes, at: int) -> int:
        describer = self._describer
        if describer is None:
            # Frames that follow a hello wait for its answer.
            way.is_lost = len(data) > _MAX_SEARCH_BYTES
            way.needed = 0 if way.is_lost else len(data) - at + 1
            return at
        size = 0
        try:
            size = describer.measure(data, at)
            if size > MAX_FRAME_BYTES:
                raise LimitExceeded(f"a frame of {size} bytes is over the limit of a trace")
            if not size or at + size > len(data):
                way.needed = size or len(data) - at + 1
                return at
            told = describer.describe(data[at : at + size], way.up)
        except _UNREADABLE as error:
            # Only our own errors are sure to quote none of the bytes.
            text = str(error) if isinstance(error, ParleyError) else "a frame does not decode"
            self._listener.mark(way.up, "undecodable", text, 1)
            way.is_lost = True
            self._patience -= size if at + size <= len(data) else 0
            return at + 1
        self._listener.frame(way.up, told, describer)
        return at + size

    def _search(self, way: _Way, data: bytes, at: int, is_last: bool) -> int:
        """Skip to the first frame that decodes."""
        found, stack, way.needed = len(data), None, 0
        for candidate in [None] if self._make else self._foreign_stacks():
            make = self._make if candidate is None else _maker(candidate)
            way_in = make and self._way_in(make(), data, at, way.up, is_last)
            if way_in and way_in[0] < found:
                (found, way.needed), stack = way_in, candidate
        if found == len(data) and not is_last:
            found = max(at, len(data) - _LANDMARK_BYTES)
            way.needed = len(data) - found + 1
        way.skipped += found - at
        if found < len(data) and not way.needed:
            if stack is not None:
                self._choose(stack, way.up)
            way.is_lost = False
            self._report_skipped(way)
        elif self._describer is None and way.skipped > _MAX_SEARCH_BYTES:
            self._has_given_up = True
        return found

    def _way_in(
        self, trial: Describer, data: bytes, at: int, up: bool, is_last: bool
    ) -> tuple[int, int] | None:
        """Where the first good frame begins, and 0; or one that may be, and the bytes it needs."""
        while trial.landmark and self._patience > 0 and (match := trial.landmark.search(data, at)):
            start, size = match.start(), 0
            at = start + 1
            try:
                size = trial.measure(data, start)
                if size and start + size <= len(data):
                    trial.describe(data[start : start + size], up)
                    return start, 0
            except _UNREADABLE:
                self._patience -= size
                continue
            if size <= _MAX_SEARCH_BYTES and not is_last:
                return start, size or len(data) - start + 1
        return None

    def _foreign_stacks(self) -> list[Stack | None]:
        families = [] if self.hello else self._registry.families()
        return [s for family in families for s in self._registry.stacks(family, ForeignStack)]

    def _report_skipped(self, way: _Way) -> None:
        if way.skipped and self._describer is not None:
            text = f"{way.skipped} bytes belong to no whole frame"
            self._listener.mark(way.up, "skipped", text, way.skipped)
            way.skipped = 0

    def _give_up(self, up: bool, name: str, text: str) -> None:
        self._has_given_up = True
        self._listener.mark(up, name, text, 0)


def _maker(stack: Stack) -> Callable[[], Describer] | None:
    if isinstance(stack, TableStack):
        return stack.describer
    return stack.describe if isinstance(stack, ForeignStack) else None
