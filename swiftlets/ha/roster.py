"""The instances that a group expects to run, so that one which is down stays listed."""

from collections.abc import Collection
from typing import Final

from .group import GroupView, Roster

MAX_DOWN: Final = 32


def next_roster(view: GroupView, removed: Collection[str]) -> Roster:
    """Return the instances that run, and then those that are down, the latest first.

    An instance that is down is dropped once it is removed, or another runs at its address, as
    after a disk was replaced.
    """
    running = sorted((id, presence.address) for id, presence in view.presences.items())
    addresses = {address for _, address in running}
    down = [
        (id, address)
        for id, address in (view.record.roster if view.record else ())
        if id not in view.presences and id not in removed and address not in addresses
    ]
    return (*running, *down[:MAX_DOWN])
