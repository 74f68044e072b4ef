"""What an instance remembers of its group, so that it need not rely on etcd alone."""

import contextlib
import json
from typing import Any, Final

from zlib_ng.zlib_ng import crc32

from parleymq.swiftlets.store.disk import Disk

from .group import GroupRecord, Presence, Source
from .identity import Identity

FILE: Final = "ha-history"
_FILE_BYTES: Final = 1024
_CHECKSUM_BYTES: Final = 8


class History:
    """The history is kept in a file. If that is lost or damaged, the instance can prove less."""

    def __init__(self, disk: Disk, identity: Identity) -> None:
        self._disk = disk
        self._identity = identity
        self._has_file = FILE in disk.names()
        saved = self._read() if self._has_file else {}
        # A release that does not know this file may have used the folder since.
        is_current = saved.get("group") == identity.group and saved["source"][0] >= identity.epoch
        self._load(saved if is_current else {})
        if not self._has_file:
            with contextlib.suppress(OSError):
                disk.create(FILE, bytes(_FILE_BYTES))
                self._has_file = True

    def _load(self, saved: dict[str, Any]) -> None:
        self.source: Source = tuple(saved.get("source", (self._identity.epoch, "")))
        """The active of whose log this instance's log is a prefix."""
        self.members: tuple[str, ...] = tuple(saved.get("members", ()))
        """The latest in-sync set that this instance has seen."""
        self.members_at: tuple[int, int] = tuple(saved.get("members_at", (0, 0)))
        """The epoch and the revision of the record in which it saw that set."""
        self._led_from: int = saved.get("led_from", 0)
        self._awaited: tuple[str, ...] = tuple(saved.get("awaited", ()))

    def forget(self) -> None:
        self._load({})

    def note_members(self, record: GroupRecord, revision: int) -> None:
        has_changed = (record.epoch, record.members) != (self.members_at[0], self.members)
        if has_changed or revision < self.members_at[1]:
            self.members, self.members_at = record.members, (record.epoch, revision)
            self._save()

    def follow(self, source: Source) -> None:
        """Note that this log has just been cut to a prefix of that active's log."""
        if source != self.source:
            self.source, self._led_from, self._awaited = source, 0, ()
            self._save()

    def lead(self, record: GroupRecord, revision: int, position: int) -> None:
        """Note that this instance is the active, and that its own commits begin at `position`."""
        self.source = record.source(self._identity.id)
        self._led_from, self._awaited = position, ()
        self.await_only(record, revision)

    def await_only(self, record: GroupRecord, revision: int) -> None:
        """Save whom confirms wait for. The active calls this before it stops awaiting anyone."""
        if record.members != self._awaited:
            self.members = self._awaited = record.members
            self.members_at = (record.epoch, revision)
            self._save()

    def shared_with(self, record: GroupRecord, active: str) -> int | None:
        """Return the position up to which this log is known to match the active's.

        None means that all of it does.
        """
        if self._is_source(record, record.source(active)):
            return None
        ends = (end for epoch, id, end in record.lineage if self._is_source(record, (epoch, id)))
        return next(ends, 0)

    def proves_unconfirmed(
        self, position: int, record: GroupRecord, active: str, presence: Presence
    ) -> bool:
        """Return whether the commits that `active` lacks from `position` on were never confirmed.

        That holds if this instance wrote that part as the active, its confirms waited for the
        present active to the end, and that one has run ever since, so its folder is the same.
        """
        epoch = self.source[0]
        # After a restore or a forced election, it may have followed another active in that epoch.
        sources = (entry[:2] for entry in record.lineage if entry[0] == epoch)
        if record.forced_in > epoch or not all(self._is_source(record, s) for s in sources):
            return False
        has_run_since = 0 < presence.follows_since <= epoch
        return self._led_from <= position and active in self._awaited and has_run_since

    def _is_source(self, record: GroupRecord, source: Source) -> bool:
        if self.source[1] and source[1]:
            return self.source == source
        # Without both ids, an epoch's number counts unless a forced election may have reused it.
        return self.source[0] == source[0] > record.forced_in

    def _read(self) -> dict[str, Any]:
        line = self._disk.read(FILE, 0, self._disk.size(FILE)).partition(b"\n")[0]
        text = line[_CHECKSUM_BYTES:]
        return json.loads(text) if text and line == _with_checksum(text) else {}

    def _save(self) -> None:
        """Write in place, which needs no free space, nor the temporary file that the store uses."""
        if not self._has_file:
            return
        fields = {
            "group": self._identity.group,
            "source": self.source,
            "members": self.members,
            "members_at": self.members_at,
            "led_from": self._led_from,
            "awaited": self._awaited,
        }
        try:
            self._write(_with_checksum(json.dumps(fields).encode()) + b"\n")
        except OSError:
            # A file that is out of date would prove what is not true.
            self._disk.remove(FILE)
            self._has_file = False

    def _write(self, content: bytes) -> None:
        file = self._disk.open(FILE)
        try:
            self._disk.write(file, content, 0)
            self._disk.sync(file)
        finally:
            self._disk.close(file)


def _with_checksum(text: bytes) -> bytes:
    return b"%08x" % crc32(text) + text
