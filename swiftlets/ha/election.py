"""Whether an instance that has found no active should stand, and with which record.

Any member would be a safe choice, if disks and etcd never went back in time. But a folder that was
restored looks whole. So a member that has only just started needs a witness: another member that
has come no further. And whoever has come furthest is preferred.
"""

from typing import Final

import attrs

from .group import Presence, Record, View

_WAIT_FOR_RUNNING_MS: Final = 1000
_WAIT_FOR_STARTING_MS: Final = 3000


def latest_epoch(view: View) -> int:
    """Of those who have found no active. If it is past the record's, etcd has lost changes."""
    return max((presence.rank[0] for presence in view.presences.values()), default=0)


def has_witness(view: View, me: str) -> bool:
    standing = _standing(view)
    mine = standing.pop(me, None)
    return mine is not None and any(other.rank <= mine.rank for other in standing.values())


def should_stand(view: View, me: str, waited_ms: int, has_run_in_epoch: bool) -> bool:
    record, standing = view.record, _standing(view)
    assert record is not None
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


def next_record(view: View, me: str, min_copies: int) -> Record:
    """The record of the next epoch. Members that are gone leave, as far as they can be spared."""
    record = view.record
    assert record is not None
    by_worth = sorted(record.members, key=lambda name: (name != me, name not in view.presences))
    count = max(min_copies, sum(name in view.presences for name in record.members))
    return attrs.evolve(record, epoch=record.epoch + 1, members=tuple(sorted(by_worth[:count])))


def _standing(view: View) -> dict[str, Presence]:
    record = view.record
    assert record is not None
    return {
        name: presence
        for name, presence in view.presences.items()
        if name in record.members and presence.stands_in == record.epoch
    }
