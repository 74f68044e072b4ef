"""Decides whether an instance that finds no active stands for election, and with which record.

Any member would be a safe choice, if disks and etcd never went back in time. But a folder that was
restored looks whole, and a restored etcd names members that have since left the set. So a member
needs witnesses, unless it has watched the group without a break: other members whose logs are not
ahead of its own. Among the candidates, the one whose log is furthest ahead is preferred.
"""

from collections.abc import Sequence
from typing import Final

import attrs

from .group import GroupRecord, GroupView, Presence, Source

_WAIT_FOR_RUNNING_MS: Final = 1000
_WAIT_FOR_STARTING_MS: Final = 3000
_LINEAGE_EPOCHS: Final = 32


def latest_epoch(view: GroupView) -> int:
    """Return the highest epoch among the instances that have found no active.

    If it is past the record's epoch, etcd has lost changes.
    """
    return max((presence.rank[0] for presence in view.presences.values()), default=0)


def has_witnesses(view: GroupView, me: str, members: Sequence[str], min_copies: int) -> bool:
    """Return whether enough other members are candidates, and not ahead of this instance.

    Enough means that the remaining members are too few to have confirmed a message alone.
    """
    if min(min_copies, len(members)) == 1:
        return True
    candidates = _candidates(view, members)
    mine = candidates.pop(me, None)
    count = sum(mine is not None and other.rank <= mine.rank for other in candidates.values())
    return count >= max(1, len(members) - min_copies)


def has_other_candidate(view: GroupView, me: str) -> bool:
    """Whether another member runs, and has not yet found that it cannot be elected."""
    record = view.record
    assert record is not None
    running = (view.presences.get(name) for name in record.members if name != me)
    return any(p and (p.willing or p.stands_in != record.epoch) for p in running)


def may_replace_active(view: GroupView, ended_generation: int) -> bool:
    """Return whether the active may be replaced although its lease has not run out.

    Every running member must have lost it, and one must know that its short lease has ended.
    `ended_generation` is this instance's own `Presence.short_lease_ended`, which is more recent.
    """
    record = view.record
    assert record is not None
    candidates = _candidates(view, record.members)
    running = (view.presences.keys() & record.members) - {view.active}
    ended = {ended_generation, *(presence.short_lease_ended for presence in candidates.values())}
    return running == candidates.keys() and record.generation in ended - {0}


def should_stand(view: GroupView, me: str, waited_ms: int, has_run_in_epoch: bool) -> bool:
    record = view.record
    assert record is not None
    candidates = _candidates(view, record.members)
    if me not in candidates or not candidates[me].willing:
        return False
    if has_run_in_epoch:
        expected = [name for name in record.members if name in view.presences]
        max_wait_ms = _WAIT_FOR_RUNNING_MS
    else:
        expected, max_wait_ms = list(record.members), _WAIT_FOR_STARTING_MS
    if len(candidates) < len(expected) and waited_ms < max_wait_ms:
        return False
    return me == max((p.rank, name) for name, p in candidates.items() if p.willing)[1]


def next_record(view: GroupView, me: str, min_copies: int, source: Source, end: int) -> GroupRecord:
    """Build the next epoch's record. Absent members are dropped, as far as `min_copies` allows.

    The candidate's log is that of `source`, up to the position `end`.
    """
    record = view.record
    assert record is not None
    by_preference = sorted(
        record.members, key=lambda name: (name != me, name not in view.presences)
    )
    count = max(min_copies, sum(name in view.presences for name in record.members))
    earlier = [(epoch, id, min(at, end)) for epoch, id, at in record.lineage if epoch < source[0]]
    return attrs.evolve(
        record,
        epoch=record.epoch + 1,
        members=tuple(sorted(by_preference[:count])),
        lineage=(*earlier, (*source, end))[-_LINEAGE_EPOCHS:],
    )


def forced_record(record: GroupRecord, me: str, epoch: int) -> GroupRecord:
    """Build the record for `--ha-force`. It has no lineage, since the folder may be any."""
    return attrs.evolve(
        record, epoch=epoch, members=(me,), floor=(0, 0), lineage=(), forced_in=epoch
    )


def _candidates(view: GroupView, members: Sequence[str]) -> dict[str, Presence]:
    record = view.record
    assert record is not None
    return {
        name: presence
        for name, presence in view.presences.items()
        if name in members and presence.stands_in == record.epoch
    }
