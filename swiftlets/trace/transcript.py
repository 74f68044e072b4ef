"""Turns one connection into packets. They hold only whole frames, masked by their own stack."""

import logging
from time import monotonic_ns
from typing import Final

from parleymq.negotiation import Answer, Hello, Registry
from parleymq.stacks.kit.dissector import Dissector
from parleymq.stacks.model.ports.description import Describer, Description
from parleymq.stacks.model.ports.foreign import ForeignStack

from .packets import SEGMENT_BYTES, Address, Packets
from .recording import Work

log = logging.getLogger("parleymq.trace")

_SYNTHETIC_HELLO_NOTE: Final = "not sent: the trace began after the real hello"
_PIECE_BYTES: Final = 2048
_UNKNOWN_ADDRESS: Final = ("0.0.0.0", 0)


class _Frames:
    """Listens to the dissector, which would form a reference cycle with the transcript itself."""

    def __init__(self) -> None:
        self.pending: list[tuple[bool, bytes | int]] = []
        """Frames, and the sizes of gaps, that are not yet packets."""
        self._sides_with_frames: set[bool] = set()

    def frame(
        self, from_client: bool, description: Description, describer: Describer | None
    ) -> None:
        self._sides_with_frames.add(from_client)
        self.pending.append((from_client, description.data))

    def mark(self, from_client: bool, name: str, text: str, skipped_bytes: int) -> None:
        # The rest of a frame that was under way when the trace began is no gap.
        if from_client in self._sides_with_frames:
            self.pending.append((from_client, skipped_bytes))


class Transcript:
    def __init__(
        self,
        registry: Registry,
        stack_at_start: str,
        client: Address | None,
        server: Address | None,
    ) -> None:
        """`stack_at_start` is empty unless the connection was open when the trace began."""
        self._frames = _Frames()
        self._dissector: Dissector | None = Dissector(registry, self._frames)
        self._client = client or _UNKNOWN_ADDRESS
        self._packets = Packets(self._client, server or _UNKNOWN_ADDRESS, monotonic_ns())
        self._has_opened = False
        for stack in registry.stacks(stack_at_start.partition(" ")[0]):
            if stack.name == stack_at_start:
                self._dissector.join(stack)
                if not stack.is_foreign:
                    # Native frames cannot be read without knowing their version.
                    hello = Hello(stack.family, (stack.version,), _SYNTHETIC_HELLO_NOTE)
                    answer = Answer(stack.version, (stack.version,), _SYNTHETIC_HELLO_NOTE)
                    self._frames.pending = [(True, hello.encode()), (False, answer.encode())]
                elif isinstance(stack, ForeignStack) and stack.make_up_opening is not None:
                    self._frames.pending = [(True, stack.make_up_opening(_SYNTHETIC_HELLO_NOTE))]

    def carrying(self, from_client: bool, time: float, data: bytes) -> Work:
        if not self._has_opened:
            self._has_opened = True
            yield self._packets.opening(time)
        for at in range(0, len(data), _PIECE_BYTES):
            self._follow(from_client, data[at : at + _PIECE_BYTES])
            yield from self._as_packets(time)

    def closing(self, time: float) -> Work:
        yield self._packets.closing(time)

    def _follow(self, from_client: bool, data: bytes) -> None:
        if self._dissector is None:
            return
        try:
            self._dissector.feed(from_client, data)
        except Exception:
            # A plugin's describer must not end the trace of other connections.
            log.exception("%s can no longer be traced", self._client)
            self._dissector = None

    def _as_packets(self, time: float) -> Work:
        pending, self._frames.pending = self._frames.pending, []
        yield []
        for from_client, frame in pending:
            if isinstance(frame, int):
                self._packets.skip(from_client, frame)
                continue
            for at in range(0, len(frame), SEGMENT_BYTES):
                yield self._packets.carrying(from_client, time, frame[at : at + SEGMENT_BYTES])
