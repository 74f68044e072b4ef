"""The Trace Swiftlet: keeps the traces, and taps the connections that they want."""

import re
from pathlib import Path
from typing import Any, Final

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed
from parleymq.swiftlets.kernel.kernel import NoSettings, Swiftlet
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .recording import RECORDING, Recording

MAX_TRACES: Final = 16
MIN_FILE_BYTES: Final = 1024
MAX_FILE_BYTES: Final = 2**30


class TraceSwiftlet(Swiftlet[NoSettings]):
    name = "trace"
    requires = ("store",)
    before = ("net",)

    async def start(self) -> None:
        self._folder = Path(self.kernel.get(StoreSwiftlet).settings.data).absolute() / "traces"
        files = sorted(self._folder.glob("*.pcap"))
        self.recordings = {file.stem: Recording(file, size=file.stat().st_size) for file in files}
        self.kernel.get(NetSwiftlet).add_connection_listener(self._tap_for_all)

    async def stop(self) -> None:
        for recording in self.recordings.values():
            await recording.finish()

    def begin(self, name: str, **options: Any) -> None:
        # Imported here, so that a router which traces nothing never loads dpkt.
        from .packets import FILE_HEADER

        recording = Recording(self._folder / f"{name}.pcap", **options)
        self._check(name, recording)
        try:
            recording.begin(self.kernel.scheduler, FILE_HEADER, self._untap)
        except OSError as error:
            raise PreconditionFailed(f"cannot write {recording.file}: {error.strerror}") from error
        self.recordings[name] = recording
        for connection in self.kernel.get(NetSwiftlet).connections:
            self._tap(recording, connection)

    def delete(self, recording: Recording) -> None:
        recording.abandon()
        recording.file.unlink(missing_ok=True)
        del self.recordings[recording.file.stem]

    def _check(self, name: str, recording: Recording) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", name):
            raise PreconditionFailed("name a trace with up to 64 letters, digits, _, . and -")
        if not MIN_FILE_BYTES <= recording.max_bytes <= MAX_FILE_BYTES:
            raise PreconditionFailed(f"max_bytes must be from {MIN_FILE_BYTES} to {MAX_FILE_BYTES}")
        families = self.kernel.registry.families()
        names = [stack.name for each in families for stack in self.kernel.registry.stacks(each)]
        if recording.stack not in ("", *families, *names):
            raise PreconditionFailed(f"there is no stack {recording.stack!r}")
        if len(self.recordings) >= MAX_TRACES:
            raise LimitExceeded(f"a router keeps at most {MAX_TRACES} traces; delete one")

    def _tap_for_all(self, connection: Connection) -> None:
        for recording in self.recordings.values():
            self._tap(recording, connection)

    def _tap(self, recording: Recording, connection: Connection) -> None:
        if recording.state == RECORDING and recording.wants(connection) is not False:
            from .tap import Tap

            connection.add_tap(Tap(self.kernel.registry, recording, connection))

    def _untap(self, recording: Recording) -> None:
        from .tap import Tap

        for connection in self.kernel.get(NetSwiftlet).connections:
            for tap in connection.taps:
                if isinstance(tap, Tap) and tap.recording is recording:
                    connection.remove_tap(tap)


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [TraceSwiftlet]
