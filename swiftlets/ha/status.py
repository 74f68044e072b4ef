"""What an operator is shown of a group's instances."""

import attrs

from parleymq.stacks.smqpha.engine.state import state_end

from .active import Active
from .group import GroupView


@attrs.frozen(kw_only=True)
class InstanceStatus:
    id: str
    role: str
    state: str
    in_sync: bool
    epoch: int
    address: str | None = None
    release: int | None = None
    lag_bytes: int | None = None
    free_bytes: int | None = None
    stacks: list[str] = attrs.field(factory=list)
    damage_found: int = 0
    set_aside: list[str] = attrs.field(factory=list)


def describe_instances(active: Active, view: GroupView) -> dict[str, InstanceStatus]:
    """Return each instance that runs, is down, or is in the in-sync set, by id."""
    in_sync = active.in_sync
    addresses = dict(active.roster(view)) | {id: p.address for id, p in view.presences.items()}
    statuses = {}
    for id in sorted(in_sync.members | in_sync.senders.keys() | addresses.keys()):
        presence, sender = view.presences.get(id), in_sync.senders.get(id)
        status = InstanceStatus(
            id=id,
            role="active" if id == in_sync.me else "standby" if sender else "absent",
            state="up" if id == in_sync.me or presence or sender else "down",
            in_sync=id in in_sync.members,
            epoch=active.epoch,
            address=addresses.get(id),
        )
        if presence is not None:
            status = attrs.evolve(
                status,
                release=presence.release,
                damage_found=presence.damage_found,
                set_aside=list(presence.set_aside),
            )
        if sender is not None:
            state = state_end(sender.link)
            status = attrs.evolve(
                status,
                lag_bytes=sender.lag_bytes(),
                stacks=sender.link.versions(),
                free_bytes=None if state is None else state.theirs.get("free_bytes"),
            )
        statuses[id] = status
    return statuses
