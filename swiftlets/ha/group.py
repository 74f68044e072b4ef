"""What etcd stores about a group, and the few operations on it."""

from collections.abc import Mapping
from typing import Protocol

import attrs

Rank = tuple[int, int]
"""How far a log has come: the last epoch that it holds a part of, and its end position."""
Source = tuple[int, str]
"""Who wrote a log: an epoch, and the joined ids of its active and election, or "" if unknown."""
Roster = tuple[tuple[str, str], ...]
"""The id and the address of each instance that runs, or is down and was not removed."""


class Unreachable(Exception):
    """etcd gave no answer. A change that was asked for may still happen, even later."""


@attrs.frozen(kw_only=True)
class GroupRecord:
    """The group's lasting state in etcd. The names of its fields are keys of the stored JSON."""

    id: str
    """The id tells this group from any other that has had its name."""
    secret: str = attrs.field(repr=False)
    """Instances without a secret file use this one. Only loopback can reach them."""
    epoch: int
    members: tuple[str, ...]
    """The in-sync set: the instances that hold every confirmed message."""
    floor: Rank = (0, 0)
    """Every member has come at least this far, unless its disk was restored from a backup."""
    router: str = ""
    """The router's name, by which other routers know it, and which a failover must not change."""
    lineage: tuple[tuple[int, str, int], ...] = ()
    """For each earlier epoch: its `Source`, and the position up to which today's log is the same.
    """
    forced_in: int = 0
    """The latest epoch whose active was forced."""
    election_id: str = ""
    """This is random for each election, since after a restore an epoch can be won again."""
    roster: Roster = ()
    generation: int = 0
    """This rises with each election, and whenever the active cancels its short leases."""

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
    """The instance is ready to be elected."""
    beat: int = 0
    """A candidate's heartbeat, needed because a restored etcd lists instances that are gone."""
    follows_since: int = 0
    """The first epoch whose active it followed in this run."""
    short_lease_ended: int = 0
    """The generation in which the short lease that it gave the active has run out."""
    damage_found: int = 0
    set_aside: tuple[str, ...] = ()
    """The names of the files in which it has set commits aside."""


@attrs.frozen(kw_only=True)
class GroupView:
    """One consistent reading of a group's keys."""

    record: GroupRecord | None = None
    revision: int = 0
    """The record's revision. Each change is conditional on it, which also fences delayed ones."""
    active: str = ""
    active_lease: int = 0
    presences: Mapping[str, Presence] = attrs.field(factory=dict)


class CoordinationService(Protocol):
    """etcd, or a simulation of it. Each call blocks, and may raise `Unreachable`."""

    def grant(self, seconds: int) -> int: ...

    def renew(self, lease: int) -> int:
        """Return the lease's seconds to live, which etcd may have raised, or 0 if it has ended."""

    def revoke(self, lease: int) -> None:
        """End a lease. It is no error if it has ended already."""

    def announce(self, instance: str, presence: Presence, lease: int) -> None: ...

    def read(self) -> GroupView: ...

    def campaign(
        self, revision: int, record: GroupRecord, instance: str, lease: int, replaces: int = 0
    ) -> None:
        """Write the record and become active, if the record has that revision.

        The present active must hold the lease `replaces`. With 0, there must be none.
        """

    def amend(self, revision: int, record: GroupRecord, lease: int) -> bool:
        """Write the record, if it has that revision and the active holds this lease."""
