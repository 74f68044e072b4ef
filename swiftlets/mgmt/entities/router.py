"""`/router`, `/settings` and `/stacks`."""

import datetime
from typing import Any

import attrs

from parleymq.negotiation import Stack, hookimpl
from parleymq.stacks.kit.identity import BUILD, VERSION
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.kernel.kernel import ROUTER_SECTION, Kernel
from parleymq.swiftlets.kernel.logs import configure_log
from parleymq.swiftlets.kernel.slices import sliced
from parleymq.swiftlets.mgmt import definitions
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.connections import CLIENT, kind_of, open_connections
from parleymq.swiftlets.mgmt.live_settings import LiveSettings
from parleymq.swiftlets.mgmt.model import (
    Check,
    Collection,
    Command,
    Live,
    Property,
    Use,
    fixed,
    metric,
    settable,
)
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from parleymq.swiftlets.mgmt.versions import Versions, user_names

from .queues.queues import DAY


def iso_time(at_ms: int) -> str | None:
    """Format a time in ISO 8601, as entities show it. The time 0 gives None."""
    at = datetime.datetime.fromtimestamp(at_ms // 1000, datetime.UTC)
    return at.strftime("%Y-%m-%dT%H:%M:%SZ") if at_ms else None


def _management(call: Call) -> ManagementSwiftlet:
    return call.kernel.get(ManagementSwiftlet)


async def _export(call: Call, kernel: Kernel) -> dict[str, Any]:
    return await definitions.export(call, _management(call).tree.parts(definitions.Section))


async def _import(
    call: Call,
    kernel: Kernel,
    document: dict[str, Any],
    dry_run: bool = False,
    skip_unsupported: bool = False,
) -> dict[str, Any]:
    return await _management(call).importer.load(call, document, dry_run, skip_unsupported)


async def _attention(call: Call, kernel: Kernel) -> list[dict[str, Any]]:
    found = []
    for check in _management(call).tree.parts(Check):
        async for some in sliced(kernel.scheduler, check.problems(call), 1):
            found += some
    return [attrs.asdict(each) for each in sorted(found, key=lambda each: not each.is_urgent)]


def _clients(kernel: Kernel) -> int:
    return sum(kind_of(each) == CLIENT for each in open_connections(kernel))


def _check_release(call: Call, kernel: Kernel, release: int) -> list[dict[str, str]]:
    versions = _management(call).versions
    oldest = min(stack.version for stack in versions.stacks() if not stack.is_foreign)
    if release < oldest:
        raise PreconditionFailed(f"release {release} has no stack; the oldest is {oldest}")
    return list(versions.rollback_effects(release))


ROUTER = Collection[Kernel](
    name="router",
    summary="The router itself.",
    single=True,
    items=lambda call: {"": call.kernel},
    properties=(
        Property("router", str, "Its name.", lambda kernel: kernel.settings.name),
        Property("release", int, "The highest version of its native stacks."),
        Property("version", str, "The installed package.", lambda _: f"{VERSION} ({BUILD})"),
        Property("addresses", list, "Where it listens.", lambda kernel: kernel.addresses()),
        Property(
            "started",
            str,
            "When it started.",
            lambda kernel: iso_time(kernel.get(ManagementSwiftlet).started_at_ms),
        ),
        metric("connections", "Open now.", lambda kernel: len(open_connections(kernel))),
        metric("clients", "Those that are not links, shovels or tools.", _clients),
        settable(
            "log_level",
            str,
            "debug, info, warning or error.",
            lambda kernel: kernel.settings.log_level,
            choices=dict.fromkeys(("debug", "info", "warning", "error"), ""),
        ),
    ),
    update=lambda call, kernel, log_level: _management(call).live_settings.set(
        f"{ROUTER_SECTION}.log_level", log_level
    ),
    commands=(
        Command("attention", "What needs attention now.", _attention, changes=False),
        Command(
            "history",
            "The depth and rates of all its queues over time.",
            lambda call, kernel, day=False: _management(call).history.rows(None, day),
            (DAY,),
            changes=False,
        ),
        Command("export", "Its definitions.", _export, changes=False, private=True),
        Command(
            "import",
            "Add definitions, all or none.",
            _import,
            (
                fixed("document", dict, "The definitions.", required=True, secret=True),
                fixed("dry_run", bool, "Only report what would be done."),
                fixed("skip_unsupported", bool, "Leave out what is not supported."),
            ),
            reports_progress=True,
        ),
        Command(
            "check_release",
            "What going back to a release would strand.",
            _check_release,
            (fixed("release", int, "The release.", required=True),),
            changes=False,
        ),
    ),
)


@attrs.frozen
class _Setting:
    settings: LiveSettings
    name: str


def _settings(call: Call) -> dict[str, _Setting]:
    settings = _management(call).live_settings
    return {name: _Setting(settings, name) for name in settings.all}


SETTINGS = Collection[_Setting](
    name="settings",
    summary="Every setting of the configuration file, as SECTION.KEY.",
    private=True,
    items=_settings,
    properties=(
        settable("value", object, "Its value now.", lambda s: s.settings.shown(s.name)),
        Property("live", bool, "It can be set here.", lambda s: s.name in s.settings.live),
        Property("saved", bool, "It was set here.", lambda s: s.settings.is_saved(s.name)),
        Property(
            "summary", str, "What it does.", lambda s: s.settings.all[s.name].summary, listed=False
        ),
    ),
    update=lambda call, s, value: s.settings.set(s.name, value),
    commands=(
        Command("reset", "Go back to the configured value.", lambda _, s: s.settings.reset(s.name)),
    ),
)


@attrs.frozen
class _Stack:
    versions: Versions
    stack: Stack
    uses: list[Use]


def _stacks(call: Call) -> dict[str, _Stack]:
    versions = _management(call).versions
    uses = versions.uses()
    return {
        f"{stack.family}/{stack.version}": _Stack(versions, stack, uses[stack.name])
        for stack in versions.stacks()
    }


def _retire(call: Call, entity: _Stack, force: bool = False) -> dict[str, list[str]]:
    return {"cut_off": entity.versions.retire(entity.stack, call.visit, force)}


_REINSTATE = Command("reinstate", "Serve it again.", lambda _, s: s.versions.reinstate(s.stack))
STACKS = Collection[_Stack](
    name="stacks",
    summary="The protocol stacks, as FAMILY/VERSION, and who uses them.",
    items=_stacks,
    properties=(
        Property("retired", bool, "It is not served.", lambda s: s.versions.is_retired(s.stack)),
        metric("in_use", "How many use it now.", lambda s: len(s.uses)),
        Property(
            "last_used",
            str,
            "When it was last used.",
            lambda s: iso_time(s.versions.last_used_ms.get(s.stack.name, 0)),
        ),
        Property("users", list, "Who uses it now.", lambda s: user_names(s.uses)),
    ),
    commands=(
        Command(
            "retire",
            "Stop serving it.",
            _retire,
            (fixed("force", bool, "Cut off those who use it."),),
        ),
        _REINSTATE,
        attrs.evolve(_REINSTATE, name="restore", superseded=True),
    ),
)


@hookimpl
def parleymq_entities() -> list[object]:
    log_level = Live(ROUTER_SECTION, "log_level", lambda k: configure_log(k.settings.log_level))
    return [ROUTER, SETTINGS, STACKS, log_level]
