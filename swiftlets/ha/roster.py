"""The instances that a group expects to run, so that one which is down stays listed."""

from collections.abc import Collection
from typing import Final

from .group import GroupView, Roster

MAX_DOWN: Final = 32


def next_roster(view: GroupView, removed: Collection[str]) -> Roster:
    """Return the instances that run and have been in sync, then those that are down, latest first.

    An instance that is down is dropped once it is removed, or another has joined at its address, as
    after a disk was replaced.
    """
    if view.record is None:
        return ()
    before = dict(view.record.roster)
    joined = view.presences.keys() & {*before, *view.record.members}
    running = {id: view.presences[id].address for id in sorted(joined)}
    down = [
        (id, address)
        for id, address in before.items()
        if id not in running and id not in removed and address not in running.values()
    ]
    return (*running.items(), *down[:MAX_DOWN])
