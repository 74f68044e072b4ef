"""A group's record, leases and presences, in one object of the Kubernetes API.

Nothing expires there by itself. So a holder keeps writing a new value, and any instance that has
watched one value for the lease's whole time removes the lease, on the condition that the value is
still there. The holder counts from before it wrote, and the watcher from after it read, so the
holder gives up first. No two machines' clocks are compared.

| Entry | Value |
| `record`, `revision` | The `GroupRecord`, and the count of its changes |
| `active` | `LEASE INSTANCE`, or nothing |
| `instance.INSTANCE` | `LEASE PRESENCE` |
| `lease.LEASE`, `renewed.LEASE` | The lease's seconds, and the value that each renewal replaces |
"""

import json
import secrets
import threading
from collections.abc import Callable, Mapping
from typing import Final, Protocol

import attrs

from ..group import GroupRecord, GroupView, Presence, Unreachable
from ..stored_json import from_json

_RENEWALS_PER_LEASE: Final = 5
"""The API server is shared by the whole cluster, so most polls write nothing."""
_READS_PER_LEASE: Final = 4
"""A lease ends after no fewer reads, so that it survives a time in which nobody could renew it."""
_FRESH_MS: Final = 5


class Entries(Protocol):
    """The object in Kubernetes, or a simulation. Each call blocks, and may raise `Unreachable`."""

    def get(self) -> dict[str, str]:
        """Return every entry. There are none if the object does not exist."""

    def create(self, entries: Mapping[str, str]) -> None:
        """Create the object, unless it exists."""

    def change(
        self, expected: Mapping[str, str], changes: Mapping[str, str | None]
    ) -> tuple[bool, dict[str, str]]:
        """Make all the changes if the object has the expected entries. None removes an entry.

        Return whether they were made, and the entries afterwards.
        """


@attrs.frozen
class _Renewal:
    lease: int = 0
    seconds: int = 0
    sent_at_ms: int = 0


class _LastAnswer(threading.local):
    """The entries that this thread's last write returned. They save the read that follows it."""

    entries: dict[str, str] | None = None
    at_ms = 0


class KubernetesElection:
    """This is a `CoordinationService` for one instance. Any thread may call it."""

    def __init__(self, entries: Entries, monotonic_ms: Callable[[], int]) -> None:
        self._entries = entries
        self._monotonic_ms = monotonic_ms
        self._renewal = _Renewal()
        self._answer = _LastAnswer()
        self._lock = threading.Lock()
        self._watched: dict[str, tuple[str, int]] = {}
        """For each lease, its latest renewal and the milliseconds for which that was watched."""
        self._watched_at_ms = 0
        self._last_active = ""

    def grant(self, seconds: int) -> int:
        lease, now_ms = 1 + secrets.randbits(62), self._monotonic_ms()
        changes = {f"lease.{lease}": str(seconds), **_renewed(lease)}
        if not self._change({}, changes):
            self._entries.create({"revision": "0", "active": ""})
            if not self._change({}, changes):
                raise Unreachable("the group's Lease in Kubernetes was deleted as it was made")
        self._renewal = _Renewal(lease, seconds, now_ms)
        return lease

    def renew(self, lease: int) -> int:
        last, now_ms = self._renewal, self._monotonic_ms()
        if lease != last.lease:
            return 0
        lease_ms, age_ms = 1000 * last.seconds, now_ms - last.sent_at_ms
        if str(lease) in self._watched and age_ms < lease_ms // _RENEWALS_PER_LEASE:
            return (lease_ms - age_ms) // 1000
        if not self._change(self._holds(lease), _renewed(lease)):
            return 0
        with self._lock:
            # Another thread may have been granted the next lease meanwhile.
            if self._renewal is last:
                self._renewal = attrs.evolve(last, sent_at_ms=now_ms)
        return last.seconds

    def revoke(self, lease: int) -> None:
        self._change({}, {f"lease.{lease}": None, f"renewed.{lease}": None})
        self.read()

    def announce(self, instance: str, presence: Presence, lease: int) -> None:
        text = f"{lease} {json.dumps(attrs.asdict(presence))}"
        self._change(self._holds(lease), {f"instance.{instance}": text})

    def read(self) -> GroupView:
        entries = self._get()
        if ended := self._ended(entries):
            changes = {key: "" if key == "active" else None for key in ended}
            self._change(ended, changes)
            entries = self._get()
        return view_of(entries)

    def campaign(
        self, revision: int, record: GroupRecord, instance: str, lease: int, replaces: int = 0
    ) -> None:
        active = self._last_active if replaces else ""
        if not replaces or active.startswith(f"{replaces} "):
            expected = {"revision": str(revision), "active": active, **self._holds(lease)}
            self._change(expected, {"active": f"{lease} {instance}", **_next(revision, record)})

    def amend(self, revision: int, record: GroupRecord, lease: int) -> bool:
        active = self._last_active
        expected = {"revision": str(revision), "active": active, **self._holds(lease)}
        return active.startswith(f"{lease} ") and self._change(expected, _next(revision, record))

    def _holds(self, lease: int) -> dict[str, str]:
        """Return the condition that this instance's lease has not ended."""
        return {f"lease.{lease}": str(self._renewal.seconds)}

    def _get(self) -> dict[str, str]:
        entries, self._answer.entries = self._answer.entries, None
        if entries is None or self._monotonic_ms() > self._answer.at_ms + _FRESH_MS:
            entries = self._entries.get()
            self._watch(entries)
        return entries

    def _change(self, expected: Mapping[str, str], changes: Mapping[str, str | None]) -> bool:
        self._answer.entries = None
        is_made, entries = self._entries.change(expected, changes)
        self._watch(entries)
        self._answer.entries, self._answer.at_ms = entries, self._monotonic_ms()
        return is_made

    def _watch(self, entries: dict[str, str]) -> None:
        with self._lock:
            now_ms, watched = self._monotonic_ms(), {}
            for lease, seconds in _named("lease.", entries).items():
                renewal = entries.get(f"renewed.{lease}", "")
                before, watched_ms = self._watched.get(lease, (None, 0))
                step_ms = min(now_ms - self._watched_at_ms, 1000 * int(seconds) // _READS_PER_LEASE)
                watched[lease] = (renewal, watched_ms + step_ms if renewal == before else 0)
            self._watched, self._watched_at_ms = watched, now_ms
            self._last_active = entries.get("active", "")

    def _ended(self, entries: dict[str, str]) -> dict[str, str]:
        """Return the entries of the leases that have run out or were revoked."""
        watched, living = self._watched, set()
        for lease, seconds in _named("lease.", entries).items():
            renewal, watched_ms = watched.get(lease, ("", 0))
            if renewal != entries.get(f"renewed.{lease}", "") or watched_ms <= 1000 * int(seconds):
                living.add(lease)
        owners = {key: _lease_of(key, text) for key, text in entries.items()}
        return {key: entries[key] for key, lease in owners.items() if lease and lease not in living}


def view_of(entries: dict[str, str]) -> GroupView:
    def held(text: str) -> tuple[int, str]:
        lease, _, value = text.partition(" ")
        return (int(lease), value) if f"lease.{lease}" in entries else (0, "")

    active_lease, active = held(entries.get("active", ""))
    presences = {name: held(text)[1] for name, text in _named("instance.", entries).items()}
    return GroupView(
        record=from_json(GroupRecord, entries["record"]) if "record" in entries else None,
        revision=int(entries.get("revision", 0)),
        active=active,
        active_lease=active_lease,
        presences={name: from_json(Presence, text) for name, text in presences.items() if text},
    )


def _renewed(lease: int) -> dict[str, str]:
    return {f"renewed.{lease}": secrets.token_hex(8)}


def _next(revision: int, record: GroupRecord) -> dict[str, str]:
    return {"revision": str(revision + 1), "record": json.dumps(attrs.asdict(record))}


def _named(prefix: str, entries: dict[str, str]) -> dict[str, str]:
    return {key.removeprefix(prefix): v for key, v in entries.items() if key.startswith(prefix)}


def _lease_of(key: str, text: str) -> str:
    """Return the lease with which an entry ends, or "" for a lasting one."""
    kind, _, name = key.partition(".")
    if kind in ("lease", "renewed"):
        return name
    return text.partition(" ")[0] if kind in ("active", "instance") else ""
