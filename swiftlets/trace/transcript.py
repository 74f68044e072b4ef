"""One connection as packets. Only whole frames, masked by their own stack, get into them."""

import logging
from time import monotonic_ns
from typing import Final

from parleymq.negotiation import Answer, Hello, Registry
from parleymq.stacks.kit.follower import Follower
from parleymq.stacks.model.ports.description import Describer, Description

from .packets import SEGMENT_BYTES, Address, Packets
from .recording import Work

log = logging.getLogger("parleymq.trace")

JOINED: Final = "not sent: the trace began after the real hello"
_PIECE_BYTES: Final = 2048
_UNKNOWN: Final = ("0.0.0.0", 0)


class Transcript:
    def __init__(
        self, registry: Registry, joined: str, client: Address | None, server: Address | None
    ) -> None:
        """`joined` names the stack of a connection that was already under way."""
        self._follower: Follower | None = Follower(registry, self)
        self._client = client or _UNKNOWN
        self._packets = Packets(self._client, server or _UNKNOWN, monotonic_ns())
        self._said: list[tuple[bool, bytes | int]] = []
        """Frames, and the sizes of gaps, that are not yet packets."""
        self._has_spoken: set[bool] = set()
        self._has_opened = False
        for stack in registry.stacks(joined.partition(" ")[0]):
            if stack.name == joined:
                self._follower.join(stack)
                if not stack.headers:
                    # Native frames cannot be read without knowing their version.
                    hello = Hello(stack.family, (stack.version,), JOINED)
                    answer = Answer(stack.version, (stack.version,), JOINED)
                    self._said = [(True, hello.encode()), (False, answer.encode())]

    def carrying(self, up: bool, time: float, data: bytes) -> Work:
        if not self._has_opened:
            self._has_opened = True
            yield self._packets.opening(time)
        for at in range(0, len(data), _PIECE_BYTES):
            self._follow(up, data[at : at + _PIECE_BYTES])
            yield from self._as_packets(time)

    def closing(self, time: float) -> Work:
        yield self._packets.closing(time)

    def frame(self, up: bool, told: Description, describer: Describer | None) -> None:
        self._has_spoken.add(up)
        self._said.append((up, told.data))

    def mark(self, up: bool, name: str, text: str, skipped_bytes: int) -> None:
        # The rest of a frame that was under way when the trace began is no gap.
        if up in self._has_spoken:
            self._said.append((up, skipped_bytes))

    def _follow(self, up: bool, data: bytes) -> None:
        if self._follower is None:
            return
        try:
            self._follower.feed(up, data)
        except Exception:
            # A plugin's describer must not end the trace of other connections.
            log.exception("%s can no longer be traced", self._client)
            self._follower = None

    def _as_packets(self, time: float) -> Work:
        said, self._said = self._said, []
        yield []
        for up, frame in said:
            if isinstance(frame, int):
                self._packets.skip(up, frame)
                continue
            for at in range(0, len(frame), SEGMENT_BYTES):
                yield self._packets.carrying(up, time, frame[at : at + SEGMENT_BYTES])
