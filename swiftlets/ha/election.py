"""Whether an instance that has found no active should stand, and with which record.

Any member is a safe choice. The waits only guard against a member whose disk was put back to an
earlier state without its knowing, by preferring whoever has come furthest.
"""

from typing import Final

import attrs

from .group import Presence, Record, View

_WAIT_FOR_RUNNING_MS: Final = 1000
_WAIT_FOR_STARTING_MS: Final = 3000


def should_stand(view: View, me: str, waited_ms: int, has_run_in_epoch: bool) -> bool:
    record = view.record
    assert record is not None
    standing: dict[str, Presence] = {
        name: presence
        for name, presence in view.presences.items()
        if name in record.members and presence.stands_in == record.epoch
    }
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
