"""Whether an instance that has found no active should stand, and with which record.

Any member would be a safe choice, if disks and etcd never went back in time. But a folder that was
restored looks whole, and a restored etcd names members that have since left the set. So a member
needs witnesses, unless it has watched the group without a break: other members that have come no
further. And whoever has come furthest is preferred.
"""

from collections.abc import Sequence
from typing import Final

import attrs

from .group import Presence, Record, Source, View

_WAIT_FOR_RUNNING_MS: Final = 1000
_WAIT_FOR_STARTING_MS: Final = 3000
_LINEAGE_EPOCHS: Final = 32


def latest_epoch(view: View) -> int:
    """Of those who have found no active. If it is past the record's, etcd has lost changes."""
    return max((presence.rank[0] for presence in view.presences.values()), default=0)


def has_witnesses(view: View, me: str, members: Sequence[str], min_copies: int) -> bool:
    """Whether so many of these have come no further that the rest cannot have confirmed alone."""
    if min(min_copies, len(members)) == 1:
        return True
    standing = _standing(view, members)
    mine = standing.pop(me, None)
    count = sum(mine is not None and other.rank <= mine.rank for other in standing.values())
    return count >= max(1, len(members) - min_copies)


def has_other_candidate(view: View, me: str) -> bool:
    """Whether another member runs, and has not yet found that it cannot be elected."""
    record = view.record
    assert record is not None
    running = (view.presences.get(name) for name in record.members if name != me)
    return any(p and (p.willing or p.stands_in != record.epoch) for p in running)


def should_stand(view: View, me: str, waited_ms: int, has_run_in_epoch: bool) -> bool:
    record = view.record
    assert record is not None
    standing = _standing(view, record.members)
    if me not in standing or not standing[me].willing:
        return False
    if has_run_in_epoch:
        due = [name for name in record.members if name in view.presences]
        patience_ms = _WAIT_FOR_RUNNING_MS
    else:
        due, patience_ms = list(record.members), _WAIT_FOR_STARTING_MS
    if len(standing) < len(due) and waited_ms < patience_ms:
        return False
    return me == max((p.rank, name) for name, p in standing.items() if p.willing)[1]


def next_record(view: View, me: str, min_copies: int, source: Source, end: int) -> Record:
    """The record of the next epoch. Members that are gone leave, as far as they can be spared.

    The candidate's log is that of `source`, up to the position `end`.
    """
    record = view.record
    assert record is not None
    by_worth = sorted(record.members, key=lambda name: (name != me, name not in view.presences))
    count = max(min_copies, sum(name in view.presences for name in record.members))
    earlier = [(epoch, id, min(at, end)) for epoch, id, at in record.lineage if epoch < source[0]]
    return attrs.evolve(
        record,
        epoch=record.epoch + 1,
        members=tuple(sorted(by_worth[:count])),
        lineage=(*earlier, (*source, end))[-_LINEAGE_EPOCHS:],
    )


def forced_record(record: Record, me: str, epoch: int) -> Record:
    """A forced instance may have any folder, so nothing is known of how its log came about."""
    return attrs.evolve(
        record, epoch=epoch, members=(me,), floor=(0, 0), lineage=(), forced_in=epoch
    )


def _standing(view: View, members: Sequence[str]) -> dict[str, Presence]:
    record = view.record
    assert record is not None
    return {
        name: presence
        for name, presence in view.presences.items()
        if name in members and presence.stands_in == record.epoch
    }
