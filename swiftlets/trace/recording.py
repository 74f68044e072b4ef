"""One trace: which connections it wants, and its bounded file."""

import fnmatch
import logging
import os
from pathlib import Path
from typing import BinaryIO, Final

import attrs

from parleymq.swiftlets.net.connection import Connection

log = logging.getLogger("parleymq.trace")

RECORDING: Final = "recording"
STOPPED: Final = "stopped"
DEFAULT_BYTES: Final = 16 * 2**20


@attrs.define(eq=False)
class Recording:
    file: Path
    connection: str = "*"
    user: str = ""
    stack: str = ""
    max_bytes: int = DEFAULT_BYTES
    state: str = STOPPED
    size: int = 0
    connections: int = 0
    _out: BinaryIO | None = attrs.field(default=None, init=False)

    def begin(self, header: bytes) -> None:
        self.file.parent.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(self.file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._out, self.state = os.fdopen(descriptor, "wb"), RECORDING
        self.write([header])

    def wants(self, connection: Connection) -> bool | None:
        """None until its hello or its login tells."""
        peer, stack = connection.peer, connection.stack
        if peer != self.connection and not fnmatch.fnmatchcase(peer, self.connection):
            return False
        if (self.stack and not stack) or (self.user and not connection.user):
            return None
        has_stack = self.stack in ("", stack, stack.partition(" ")[0])
        return has_stack and self.user in ("", connection.user)

    def write(self, records: list[bytes]) -> None:
        if self._out is None:
            return
        try:
            for record in records:
                if self.size + len(record) > self.max_bytes:
                    self.end("full")
                    return
                self.size += self._out.write(record)
            self._out.flush()
        except OSError as error:
            self.end(f"failed: {error.strerror}")

    def end(self, state: str = STOPPED) -> None:
        out, self._out = self._out, None
        if out is None:
            return
        self.state = state
        log.info("trace %s: %s", self.file.stem, state)
        try:
            out.close()
        except OSError as error:
            self.state = f"failed: {error.strerror}"
