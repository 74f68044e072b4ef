"""`/shovels`."""

import operator
from collections.abc import Iterator
from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.definitions import Item, Plan, Section
from parleymq.swiftlets.mgmt.model import (
    Check,
    Collection,
    Command,
    Diagnosis,
    Problem,
    Property,
    metric,
    settable,
)
from parleymq.swiftlets.mgmt.values import HIDDEN, without_passwords
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.shovel.definition import Definition
from parleymq.swiftlets.shovel.shovel import Shovel
from parleymq.swiftlets.shovel.swiftlet import ShovelSwiftlet
from parleymq.swiftlets.shovel.urls import split_urls

from .parameters import COMPONENT, definition_of, parameter_of, with_known_passwords

_URLS: Final = {"source_url": "src-uri", "destination_url": "dest-uri"}


def _shovels(call: Call) -> dict[str, Shovel]:
    return call.kernel.get(ShovelSwiftlet).of_vhost(call.vhost)


def _check(definition: Definition) -> None:
    # With password_file, a manager could send any of the router's files to a host of their own.
    if definition.password_files():
        raise PreconditionFailed("password_file is only for shovels in the configuration file")


def _define(call: Call, definition: Definition) -> None:
    _check(definition)
    call.kernel.get(ShovelSwiftlet).define(definition)


def _configured(call: Call) -> set[tuple[str, str]]:
    return {(each.vhost, each.name) for each in call.kernel.get(ShovelSwiftlet).settings.shovels}


def _export(call: Call) -> Iterator[dict[str, Any]]:
    for vhost in sorted(call.kernel.get(QueuesSwiftlet).hosts):
        for name, shovel in sorted(call.kernel.get(ShovelSwiftlet).of_vhost(vhost).items()):
            if (vhost, name) not in _configured(call):
                yield parameter_of(shovel.definition)


def _plan(plan: Plan, item: Item) -> None:
    call, name, vhost = plan.call, item.take("name", str), plan.vhost(item)
    if (vhost, name) in _configured(call):
        plan.notes.append(f"shovel {name!r} is skipped: it is in the configuration")
        return
    value, present = (
        item.take("value", dict),
        call.kernel.get(ShovelSwiftlet).of_vhost(vhost).get(name),
    )
    if present is not None and parameter_of(present.definition)["value"] == value:
        return
    if present is not None:
        value = with_known_passwords(value, present.definition)
    definition = definition_of(name, vhost, value)
    _check(definition)
    try:
        shovel = Shovel(call.kernel, definition, lambda shovel, count: None)
    except PreconditionFailed as error:
        # RabbitMQ allows more, such as a shovel whose source is its destination.
        raise Unsupported(str(error)) from error
    for end in (shovel.source, shovel.destination):
        if end.url is None:
            where, terminus = end.vhost or vhost, end.terminus
            plan.require(("queue", where, terminus.queue), ("exchange", where, terminus.exchange))
    if present is None or present.definition != definition:
        plan.steps.append(lambda: _define(call, definition))


def _create(call: Call, name: str, **values: Any) -> None:
    _define(call, _with_values(Definition(name=name, vhost=call.host.name), values))


def _with_values(definition: Definition, values: dict[str, Any]) -> Definition:
    if "parameter" in values:
        parameter = with_known_passwords(values.pop("parameter"), definition)
        definition = definition_of(definition.name, definition.vhost, parameter)
    for name in _URLS.keys() & values.keys():
        given = {_URLS[name]: split_urls(values[name])}
        values[name] = " ".join(with_known_passwords(given, definition)[_URLS[name]])
        if f":{HIDDEN}@" in values[name]:
            raise PreconditionFailed(f"{name} has a new user or host, so it needs its password")
    return attrs.evolve(definition, **values)


def _shown_url(name: str) -> Property:
    def read(shovel: Shovel) -> str:
        return " ".join(map(without_passwords, split_urls(getattr(shovel.definition, name))))

    return Property(f"shown_{name}", str, f"{name}, without passwords.", read, listed=False)


def _update(call: Call, shovel: Shovel, **values: Any) -> None:
    _define(call, _with_values(shovel.definition, values))


def _settings() -> Iterator[Property]:
    for field in attrs.fields(Definition):
        if about := field.metadata:
            kind = type(field.default)
            get = operator.attrgetter(f"definition.{field.name}")
            yield settable(
                field.name, kind, about["summary"], get, secret=about["secret"], listed=False
            )


def _at_source(name: str) -> Any:
    return lambda shovel: shovel.source_status and getattr(shovel.source_status, name)


def _causes(call: Call, queue: Queue) -> Iterator[tuple[str, ...]]:
    for name, shovel in _shovels(call).items():
        takes = (
            shovel.source.url is None
            and not shovel.source.vhost
            and shovel.source.terminus.queue == queue.name
        )
        if takes and (shovel.problem or shovel.state != "running"):
            detail = f"shovel {name!r} is {shovel.state} {shovel.problem}".strip()
            yield "shovel held up", detail, f"/shovels/{name}"


def _problems(call: Call) -> list[Problem]:
    return [
        Problem("shovel failing", shovel.problem, f"/shovels/{name}", vhost)
        for vhost in call.kernel.get(QueuesSwiftlet).hosts
        for name, shovel in _shovels(call.in_vhost(vhost)).items()
        if shovel.problem
    ]


SHOVELS = Collection[Shovel](
    name="shovels",
    summary="Shovels of this vhost. Each moves messages from a source to a destination.",
    scoped=True,
    private=True,
    items=_shovels,
    properties=(
        Property("state", str, "starting, running, retrying, paused or terminated."),
        Property("source", str, "Where it takes messages.", lambda each: str(each.source)),
        Property("destination", str, "Where it puts them.", lambda each: str(each.destination)),
        metric(
            "moved",
            "Confirmed since it started, or ever if it is lossless.",
            lambda each: each.pump.moved,
        ),
        metric("in_flight", "Taken, and not yet confirmed.", lambda each: each.pump.count()),
        metric("source_messages", "Ready at the source.", _at_source("messages")),
        metric("source_consumers", "Itself included.", _at_source("consumers"), listed=False),
        Property("drained", bool, "Nothing is ready or on its way.", listed=False),
        Property("problem", str, "What holds it up."),
        *map(_shown_url, _URLS),
        *_settings(),
        settable("parameter", dict, "Instead: the whole of it, by RabbitMQ's keys.", secret=True),
    ),
    commands=(
        Command(
            "restart",
            "Close its connections, and start anew.",
            lambda call, shovel: call.kernel.get(ShovelSwiftlet).restart(shovel.definition),
        ),
    ),
    create=_create,
    update=_update,
    delete=lambda call, shovel: call.kernel.get(ShovelSwiftlet).delete(shovel.definition),
)


@hookimpl
def parleymq_entities() -> list[object]:
    return [
        SHOVELS,
        Diagnosis(_causes),
        Check(_problems),
        Section("parameters", 80, _export, _plan, COMPONENT),
    ]
