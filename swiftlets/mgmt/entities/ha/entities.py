"""`/ha` and `/instances`: the HA group, as the active sees it."""

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.ha.swiftlet import HaSwiftlet
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import Collection, Command, Property, fixed, metric

from .recovery import differing, take_piece

_ANSWER_FIRST_MS = 50


@attrs.frozen(kw_only=True)
class InstanceRow:
    role: str
    in_sync: bool
    epoch: int
    address: str | None = None
    release: int | None = None
    lag_bytes: int | None = None
    free_bytes: int | None = None
    stacks: list[str] = attrs.field(factory=list)
    damage_found: int = 0
    set_aside: list[str] = attrs.field(factory=list, converter=list)


@attrs.frozen
class GroupRow:
    group: str
    active: str
    epoch: int
    copies: int
    min_copies: int


def _rows(call: Call) -> dict[str, InstanceRow]:
    runner = call.kernel.get(HaSwiftlet).runner
    return (
        {}
        if runner is None
        else {n: InstanceRow(**fields) for n, fields in runner.describe().items()}
    )


def _group(call: Call) -> dict[str, GroupRow]:
    settings, rows = call.kernel.get(HaSwiftlet).settings, _rows(call)
    active = next((name for name, row in rows.items() if row.role == "active"), "")
    copies = sum(row.in_sync and row.role != "absent" for row in rows.values())
    epoch = rows[active].epoch if active else 0
    return {"": GroupRow(settings.group, active, epoch, copies, settings.min_copies)}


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
        Collection[InstanceRow](
            name="instances",
            summary="The instances of this router's HA group, by id.",
            items=_rows,
            properties=(
                Property("role", str, "active, standby or absent."),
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
