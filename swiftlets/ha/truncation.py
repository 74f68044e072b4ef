"""Cuts a standby's copy back to the active's log. Nowhere else does an instance drop commits."""

import logging
from typing import Final

from parleymq.swiftlets.store.disk import Disk

from .copy import LogCopy
from .group import GroupRecord, GroupView
from .history import History
from .identity import Identity
from .set_aside import set_aside, set_aside_files

log = logging.getLogger("parleymq.ha")

_ADVICE: Final = "bring its messages back with `parleymq ha recover FILE`, then remove it"


class Truncation:
    def __init__(self, disk: Disk, identity: Identity, history: History, copy: LogCopy) -> None:
        self._disk = disk
        self._identity = identity
        self._history = history
        self._copy = copy
        self._files = set_aside_files(disk)
        for name in self._files:
            log.warning("%s holds what was set aside; %s", disk.path(name), _ADVICE)

    def files(self) -> tuple[str, ...]:
        """The names of the set-aside files that the operator has not removed."""
        if self._files:
            self._files = set_aside_files(self._disk)
        return self._files

    def keep(self, view: GroupView, record: GroupRecord, position: int) -> None:
        """Cut the copy at `position`, from which the view's active goes on.

        Dropped commits that may have been confirmed are first set aside in a file.
        """
        identity, history = self._identity, self._history
        shared = history.shared_with(record, view.active)
        # The active also gives an early position where the copy is damaged, or is far behind.
        if position % (1 << 32) and not self._copy.damage:
            self._set_aside_from(position, view, record)
        elif shared is not None:
            self._set_aside_from(max(position, shared), view, record)
        self._copy.keep(position)
        if identity.epoch >= record.epoch and shared is not None:
            # This instance's epoch belongs to a history that the group does not continue.
            identity.epoch = record.epoch - 1
            identity.save()
        history.follow(record.source(view.active))

    def _set_aside_from(self, position: int, view: GroupView, record: GroupRecord) -> None:
        is_damaged = bool(self._copy.damage)
        if position >= self._copy.end() and not is_damaged:
            return
        presence = view.presences[view.active]
        if self._history.proves_unconfirmed(position, record, view.active, presence):
            return
        if saved := set_aside(self._disk, position, is_damaged):
            self._files = set_aside_files(self._disk)
            log.error(
                "instance %s has commits that the active lacks, and that may have been confirmed;"
                " it has set aside %d messages and %d definitions in %s; %s",
                self._identity.id,
                saved.messages,
                saved.definitions,
                self._disk.path(saved.name),
                _ADVICE,
            )
