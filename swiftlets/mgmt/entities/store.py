"""`/store`, and the commands through which a tool takes a backup."""

import asyncio
import contextlib
import os
from typing import Any, Final

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import InternalError, NotFound, PreconditionFailed
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import Collection, Command, Property, fixed, metric
from parleymq.swiftlets.store.layout import FORMAT
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

_PIECE_BYTES: Final = 2**20
_SNAPSHOT: Final = "snapshot"


class _Snapshot(contextlib.ExitStack):
    """The log only grows, so its sizes at one moment describe a whole store.

    The files are held open, so that they outlast their removal by the cleaner.
    """

    def __init__(self) -> None:
        super().__init__()
        self.files: dict[str, tuple[int, int]] = {}


def _begin(call: Call, storage: StoreSwiftlet) -> list[dict[str, Any]]:
    _end(call, storage)
    snapshot = call.visit.kept[_SNAPSHOT] = call.visit.cleanup.enter_context(_Snapshot())
    spares = storage.store.log.spares
    spares.begin_backup()
    snapshot.callback(spares.end_backup)
    for segment in storage.store.log.segments:
        try:
            file = os.open(storage.disk.path(segment.name), os.O_RDONLY)
        except OSError as error:
            _end(call, storage)
            raise InternalError(f"cannot read the store: {error}") from error
        snapshot.callback(os.close, file)
        snapshot.files[segment.name] = (file, segment.size)
    return [{"file": name, "bytes": size} for name, (_, size) in snapshot.files.items()]


async def _read(call: Call, storage: StoreSwiftlet, file: str, offset: int) -> bytes:
    snapshot = call.visit.kept.get(_SNAPSHOT)
    if snapshot is None or file not in snapshot.files:
        raise NotFound(f"this conversation has no snapshot with {file!r}; begin the backup again")
    descriptor, size = snapshot.files[file]
    if not 0 <= offset <= size:
        raise PreconditionFailed(f"{file} has {size} bytes")
    return await asyncio.to_thread(os.pread, descriptor, min(_PIECE_BYTES, size - offset), offset)


def _end(call: Call, storage: StoreSwiftlet) -> None:
    if snapshot := call.visit.kept.pop(_SNAPSHOT, None):
        snapshot.close()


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
        metric("segments", "Files of the log.", lambda s: len(s.store.log.segments)),
        metric("used_bytes", "Their size.", lambda s: sum(g.size for g in s.store.log.segments)),
        metric("free_bytes", "Room on the disk.", lambda s: s.disk.space()[0]),
        metric("written_bytes", "Since the start.", lambda s: s.store.written_bytes),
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
