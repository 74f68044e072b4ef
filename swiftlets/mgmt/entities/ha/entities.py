"""`/ha` and `/instances`: the HA group, as the active sees it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.ha.swiftlet import HaSwiftlet
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import (
    Check,
    Collection,
    Command,
    Problem,
    Property,
    fixed,
    metric,
)

from .recovery import differing, take_piece

if TYPE_CHECKING:
    from parleymq.swiftlets.ha.status import InstanceStatus

_ANSWER_FIRST_MS = 50


@attrs.frozen
class GroupRow:
    group: str
    active: str
    epoch: int
    copies: int
    min_copies: int


def _group(call: Call) -> dict[str, GroupRow]:
    ha = call.kernel.get(HaSwiftlet)
    active = next((each for each in ha.instances().values() if each.role == "active"), None)
    id, epoch = (active.id, active.epoch) if active else ("", 0)
    return {"": GroupRow(ha.settings.group, id, epoch, ha.copies(), ha.settings.min_copies)}


def _remove(call: Call, instance: "InstanceStatus") -> None:
    if instance.state != "down":
        raise PreconditionFailed(f"the instance {instance.id} is running; stop it first")
    if instance.in_sync:
        raise PreconditionFailed(
            f"ha.min_copies still needs the instance {instance.id}; start another in its place"
        )
    runner = call.kernel.get(HaSwiftlet).runner
    assert runner is not None
    runner.remove(instance.id)


def _problems(call: Call) -> Iterator[Problem]:
    for id, instance in call.kernel.get(HaSwiftlet).instances().items():
        see = f"/instances/{id}"
        if instance.state == "down":
            yield Problem("instance down", f"it was at {instance.address}", see, is_urgent=True)
        elif not instance.in_sync:
            yield Problem("instance behind", "it is not in sync, so it cannot take over", see)


def _switch_over(call: Call, group: GroupRow) -> None:
    runner = call.kernel.get(HaSwiftlet).runner
    if runner is None:
        raise PreconditionFailed("this router is not an HA group")
    if group.copies < 2:
        raise PreconditionFailed("no standby is in sync, so none could take over")
    call.kernel.turn.call_later(_ANSWER_FIRST_MS, runner.hand_over)


@hookimpl
def parleymq_entities() -> list[object]:
    return [
        Check(_problems),
        Collection["InstanceStatus"](
            name="instances",
            summary="The instances of this router's HA group, by id.",
            items=lambda call: call.kernel.get(HaSwiftlet).instances(),
            delete=_remove,
            properties=(
                Property("role", str, "active, standby or absent."),
                Property("state", str, "up, or down until it returns or is deleted."),
                Property("in_sync", bool, "It has every confirmed message, and can be elected."),
                Property("address", str, "Where the others reach it."),
                Property("release", int, "Its release."),
                metric("lag_bytes", "How much of the log it has yet to sync."),
                Property("stacks", list, "The versions of its link and of each tunnel."),
                metric("free_bytes", "Free space on its disk.", listed=False),
                metric("damage_found", "How often its copy was damaged. Its disk may be failing."),
                Property("set_aside", list, "Its files of messages that the active lacks."),
            ),
        ),
        Collection[GroupRow](
            name="ha",
            summary="This router's HA group.",
            items=_group,
            single=True,
            properties=(
                Property("group", str, "Its name. Empty for a router that runs alone."),
                Property("active", str, "The id of the active instance."),
                Property("epoch", int, "How many elections there have been."),
                metric("copies", "How many running instances are in sync."),
                Property("min_copies", int, "How many must be, for publishers to go on."),
            ),
            commands=(
                Command("switchover", "Hand over to a standby in sync.", _switch_over),
                Command(
                    "take_set_aside",
                    "For `parleymq ha recover`: put messages back in their queue.",
                    lambda call, group, piece, is_last: take_piece(call, piece, is_last),
                    (
                        fixed("piece", object, "Of the file.", required=True, secret=True),
                        fixed("is_last", bool, "No more pieces follow.", required=True),
                    ),
                ),
                Command(
                    "compare_set_aside",
                    "For `parleymq ha recover`: list the definitions that differ here.",
                    lambda call, group, definitions: differing(call, definitions),
                    (fixed("definitions", object, "Of the file.", required=True, secret=True),),
                    changes=False,
                    private=True,
                ),
            ),
        ),
    ]
