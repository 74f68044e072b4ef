"""`/store`, and the commands through which a tool takes a backup."""

import asyncio
import time
from typing import Any, Final

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import InternalError, NotFound, PreconditionFailed
from parleymq.swiftlets.backup.history import BackupHistory
from parleymq.swiftlets.backup.swiftlet import BackupSwiftlet
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import Collection, Command, Property, fixed, metric
from parleymq.swiftlets.store.layout import FORMAT
from parleymq.swiftlets.store.snapshot import Snapshot
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

_SNAPSHOT: Final = "snapshot"


class _Download:
    """A snapshot that a tool is reading."""

    def __init__(self, storage: StoreSwiftlet) -> None:
        self.snapshot = Snapshot(storage.store)
        self.began_at = int(time.time())
        self.read_to = dict.fromkeys(self.snapshot.sizes, 0)
        self._is_open = True

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self.snapshot.release()
            self.snapshot.close_files()


def _begin(call: Call, storage: StoreSwiftlet) -> list[dict[str, Any]]:
    if earlier := call.visit.kept.pop(_SNAPSHOT, None):
        earlier.close()
    try:
        download = call.visit.kept[_SNAPSHOT] = _Download(storage)
    except OSError as error:
        raise InternalError(f"cannot read the store: {error}") from error
    call.visit.cleanup.callback(download.close)
    return [{"file": name, "bytes": size} for name, size in download.snapshot.sizes.items()]


async def _read(call: Call, storage: StoreSwiftlet, file: str, offset: int) -> bytes:
    download: _Download | None = call.visit.kept.get(_SNAPSHOT)
    if download is None or file not in download.snapshot.sizes:
        raise NotFound(f"this conversation has no snapshot with {file!r}; begin the backup again")
    if not 0 <= offset <= (size := download.snapshot.size(file)):
        raise PreconditionFailed(f"{file} has {size} bytes")
    piece = await asyncio.to_thread(download.snapshot.read, file, offset)
    if offset == download.read_to[file]:
        download.read_to[file] += len(piece)
    return piece


def _end(call: Call, storage: StoreSwiftlet) -> None:
    if download := call.visit.kept.pop(_SNAPSHOT, None):
        download.close()
        if download.read_to == download.snapshot.sizes:
            _history(storage).taken(download.began_at, sum(download.read_to.values()))


def _history(storage: StoreSwiftlet) -> BackupHistory:
    return storage.kernel.get(BackupSwiftlet).history


def _last_backup(storage: StoreSwiftlet) -> str:
    at = _history(storage).last_at
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at)) if at else ""


async def _raise_format(call: Call, storage: StoreSwiftlet) -> str:
    if storage.store.log.active.format == FORMAT:
        return f"the store already has format {FORMAT}, the newest that this release knows"
    if await storage.raise_format(FORMAT):
        return f"the store has format {FORMAT}, and older releases cannot open it any more"
    raise InternalError("the disk has no room for a new segment, so the format is as it was")


STORE = Collection[StoreSwiftlet](
    name="store",
    summary="The data folder.",
    single=True,
    items=lambda call: {"": call.kernel.get(StoreSwiftlet)},
    properties=(
        Property("folder", str, "Where it is.", lambda s: str(s.disk.folder)),
        Property("blocked", str, "Why publishers must wait.", lambda s: s.space.reason),
        Property("format", int, "The format that is written.", lambda s: s.store.log.active.format),
        Property("newest_format", int, "The newest that this release knows.", lambda s: FORMAT),
        Property("last_backup", str, "When the last whole backup began.", _last_backup),
        Property(
            "backup_problem", str, "Why the scheduled one failed.", lambda s: _history(s).problem
        ),
        metric("segments", "Files of the log.", lambda s: len(s.store.log.segments)),
        metric("used_bytes", "Their size.", lambda s: sum(g.size for g in s.store.log.segments)),
        metric("free_bytes", "Room on the disk.", lambda s: s.disk.space()[0]),
        metric("written_bytes", "Since the start.", lambda s: s.store.written_bytes),
        metric("syncs", "Since the start.", lambda s: sum(s.store.log.sync_times.counts)),
        metric(
            "stream_messages_copied",
            "Out of segments with garbage, since the start.",
            lambda s: s.store.committer.streams.copied_count,
        ),
    ),
    commands=(
        Command(
            "raise_format", "Write the newest format, and give up rolling back.", _raise_format
        ),
        Command("snapshot", "Begin a backup: list its files.", _begin, changes=False, private=True),
        Command(
            "read_snapshot",
            "A piece of one of those files.",
            _read,
            (
                fixed("file", str, "Its name.", required=True),
                fixed("offset", int, "Where the piece begins.", required=True),
            ),
            changes=False,
            private=True,
        ),
        Command("end_snapshot", "Let those files go.", _end, changes=False, private=True),
    ),
)


@hookimpl
def parleymq_entities() -> list[object]:
    return [STORE]
