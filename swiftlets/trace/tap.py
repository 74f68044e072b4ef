"""Records one connection. Only whole frames, masked by their own stack, reach the file."""

import logging
import time
from typing import Final

from parleymq.negotiation import Answer, Hello, Registry
from parleymq.stacks.kit.follower import Follower
from parleymq.stacks.model.description import Describer, Description
from parleymq.swiftlets.net.connection import Connection

from .packets import Address, Packets
from .recording import RECORDING, Recording

log = logging.getLogger("parleymq.trace")

JOINED: Final = "not sent: the trace began after the real hello"
_MAX_UNDECIDED_BYTES: Final = 128 * 1024
_UNKNOWN: Final = ("0.0.0.0", 0)


class Tap:
    def __init__(self, registry: Registry, recording: Recording, connection: Connection) -> None:
        self._recording = recording
        self._connection = connection
        self._follower = Follower(registry, self)
        self._packets: Packets | None = None
        self._records: list[bytes] = []
        self._is_wanted = False
        self._has_spoken: set[bool] = set()
        family, _, version = connection.stack.partition(" ")
        joined = [stack for stack in registry.stacks(family) if str(stack.version) == version]
        self._joined = joined[0] if joined else None
        if self._joined is not None:
            self._follower.join(self._joined)

    def received(self, data: bytes) -> None:
        self._follow(not self._is_dialled(), data)

    def sent(self, data: bytes) -> None:
        self._follow(self._is_dialled(), data)

    def ended(self) -> None:
        if self._packets is not None:
            self._records += self._packets.closing(time.time())
            self._save()

    def frame(self, up: bool, told: Description, describer: Describer | None) -> None:
        self._has_spoken.add(up)
        self._carry(up, told.data)

    def mark(self, up: bool, name: str, text: str, skipped_bytes: int) -> None:
        # The rest of a frame that was under way when the trace began is no gap.
        if self._packets is not None and up in self._has_spoken:
            self._packets.skip(up, skipped_bytes)

    def _is_dialled(self) -> bool:
        return self._connection.on_open is not None

    def _follow(self, up: bool, data: bytes) -> None:
        try:
            self._follower.feed(up, data)
        except Exception:
            # A plugin's describer must not take the connection down with it.
            log.exception("%s can no longer be traced", self._connection.peer)
            self._leave()
        self._save()

    def _carry(self, up: bool, data: bytes) -> None:
        now = time.time()
        if self._packets is None:
            here, there = map(_address, self._connection.ends())
            client, server = (here, there) if self._is_dialled() else (there, here)
            self._packets = Packets(client, server, time.monotonic_ns())
            self._records += self._packets.opening(now)
            stack = self._joined
            if stack is not None and not stack.headers:
                # Native frames cannot be read without knowing their version.
                self._carry(True, Hello(stack.family, (stack.version,), JOINED).encode())
                self._carry(False, Answer(stack.version, (stack.version,), JOINED).encode())
                now = time.time()
        self._records += self._packets.carrying(up, now, data)

    def _save(self) -> None:
        recording = self._recording
        wanted = self._is_wanted or recording.wants(self._connection)
        if wanted and self._records:
            recording.connections += not self._is_wanted
            self._is_wanted = True
            recording.write(self._records)
            self._records = []
        is_hopeless = wanted is False or sum(map(len, self._records)) > _MAX_UNDECIDED_BYTES
        if is_hopeless or recording.state != RECORDING:
            self._leave()

    def _leave(self) -> None:
        self._connection.taps = tuple(tap for tap in self._connection.taps if tap is not self)


def _address(end: Address | None) -> Address:
    return _UNKNOWN if end is None else (end[0], end[1])
