"""What etcd holds of a group, and the few operations on it."""

from collections.abc import Mapping
from typing import Protocol

import attrs

Rank = tuple[int, int]
"""The last epoch whose log an instance holds a part of, and the end of its log."""
Source = tuple[int, str]
"""An epoch, and the id of its active and election. The id is empty where it is not known."""


class Unreachable(Exception):
    """etcd gave no answer. A change that was asked for may still happen, even later."""


@attrs.frozen(kw_only=True)
class Record:
    id: str
    """Tells this group from any other that has had its name."""
    secret: str = attrs.field(repr=False)
    """For instances without a secret file, which only loopback can reach."""
    epoch: int
    members: tuple[str, ...]
    """The in-sync set: the instances that hold every confirmed message."""
    floor: Rank = (0, 0)
    """Every member has come at least this far, unless its disk was put back in time."""
    router: str = ""
    """The name that its neighbours know it by, which a failover must not change."""
    lineage: tuple[tuple[int, str, int], ...] = ()
    """Earlier epochs, each with its active and the position up to which the log continues its."""
    forced_in: int = 0
    """The latest epoch whose active was forced."""
    election_id: str = ""
    """Drawn for each election. After a restore, an instance can win the same epoch again."""

    def source(self, active: str) -> Source:
        return self.epoch, active + self.election_id


@attrs.frozen(kw_only=True)
class Presence:
    """What a running instance says of itself. It ends with the instance's lease."""

    address: str
    release: int
    stands_in: int = 0
    """The epoch in which it has found no active, and so has stopped following."""
    rank: Rank = (0, 0)
    willing: bool = False
    beat: int = 0
    """It changes while the instance stands, since a restored etcd revives those that are gone."""
    follows_since: int = 0
    """The first epoch whose active it followed in this run."""
    damage_found: int = 0
    set_aside: tuple[str, ...] = ()
    """The names of the files in which it has set commits aside."""


@attrs.frozen(kw_only=True)
class View:
    """One consistent reading."""

    record: Record | None = None
    revision: int = 0
    """Of the record. Each change is conditional on it, which also fences any that was delayed."""
    active: str = ""
    active_lease: int = 0
    presences: Mapping[str, Presence] = attrs.field(factory=dict)


class Coordinator(Protocol):
    """Each call blocks, and may raise `Unreachable`."""

    def grant(self, seconds: int) -> int: ...

    def renew(self, lease: int) -> int:
        """The seconds that it now lasts, which etcd may have raised. 0 if it has ended."""

    def revoke(self, lease: int) -> None:
        """It may have ended already."""

    def announce(self, instance: str, presence: Presence, lease: int) -> None: ...

    def read(self) -> View: ...

    def campaign(self, revision: int, record: Record, instance: str, lease: int) -> None:
        """Write the record and become active, if none is and the record has that revision."""

    def amend(self, revision: int, record: Record, lease: int) -> bool:
        """Write the record, if it has that revision and the active holds this lease."""
