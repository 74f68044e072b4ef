"""Export and import of definitions, in RabbitMQ's JSON layout.

An import first plans every item, which changes nothing, and then applies the plan in one turn,
which is one commit.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, TypeVar

import attrs

from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.model.errors import NotFound, ParleyError, PreconditionFailed, Unsupported
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from .call import Call
from .values import TYPE_NAMES

T = TypeVar("T")

_PARAMETERS: Final = "parameters"
# What RabbitMQ writes about itself, with no effect on clients.
_ABOUT_THE_EXPORTER: Final = ("cluster_name", "internal_cluster_id", "cluster_tags")
_ERRORS_NAMED: Final = 5


@attrs.frozen
class Item:
    """One object of a list in the file."""

    fields: Mapping[str, Any] = attrs.field(repr=False)

    def take(self, key: str, kind: type[T], default: T | None = None) -> T:
        """A field's value. Without a default it must be there."""
        value = self.fields.get(key)
        if value is None or (kind is dict and value == []):
            value = default
        if type(value) is not kind:
            raise PreconditionFailed(f"{key!r} must be of type {TYPE_NAMES[kind]}")
        return value


@attrs.define
class Plan:
    call: Call
    steps: list[Callable[[], object]] = attrs.field(factory=list)
    """What applies it. A step must not fail: check all that it needs while planning."""
    checks: dict[str, Callable[[], None]] = attrs.field(factory=dict)
    """Run when every item is planned, for rules about the whole."""
    planned: dict[tuple[str, ...], Any] = attrs.field(factory=dict)
    """What earlier items will make, by kind and names, as `("queue", vhost, name)`."""
    left_out: set[tuple[str, ...]] = attrs.field(factory=set)
    """Likewise, what is unsupported."""
    notes: list[str] = attrs.field(factory=list)

    @contextlib.contextmanager
    def supporting(self, key: tuple[str, ...]) -> Iterator[None]:
        """If the checks in it fail, whatever depends on this item is left out with it."""
        self.left_out.add(key)
        yield
        self.left_out.discard(key)

    def vhost(self, item: Item) -> str:
        """The item's vhost, which will exist. A file of a single vhost names none."""
        name = item.take("vhost", str, self.call.vhost)
        exists = name in self.call.kernel.get(QueuesSwiftlet).hosts
        if not exists and ("vhost", name) not in self.planned:
            raise NotFound(f"no vhost {name!r}")
        return name


@attrs.frozen
class Section:
    """One list of the file. Sections are planned from the lowest `order` to the highest."""

    key: str
    order: int
    export: Callable[[Call], Iterable[dict[str, Any]]]
    plan: Callable[[Plan, Item], None]
    """Adds steps. It raises Unsupported for what may be skipped, or another ParleyError."""
    component: str = ""
    """For the key `parameters`, which several sections share: the items that are this one's."""


def export(call: Call, sections: Sequence[Section]) -> dict[str, Any]:
    document: dict[str, Any] = {"product_name": "ParleyMQ", "product_version": VERSION}
    for section in sorted(sections, key=lambda section: section.order):
        document.setdefault(section.key, []).extend(section.export(call))
    return document


def load(
    call: Call,
    sections: Sequence[Section],
    document: Mapping[str, Any],
    dry_run: bool,
    skip_unsupported: bool,
) -> dict[str, Any]:
    plan = Plan(call)
    counts: Counter[str] = Counter()
    unsupported: list[str] = []
    errors: list[str] = []
    for section, key, label, fields in _items(sections, document):
        steps = len(plan.steps)
        try:
            if section is None:
                raise Unsupported(f"{fields.get('component', key)!r} is not supported")
            section.plan(plan, Item(fields))
        except ParleyError as error:
            (unsupported if isinstance(error, Unsupported) else errors).append(f"{label}: {error}")
        counts[key] += len(plan.steps) > steps
    if errors:
        raise PreconditionFailed(f"nothing was imported: {_some(errors)}")
    if unsupported and not dry_run and not skip_unsupported:
        raise Unsupported(
            f"nothing was imported: {_some(unsupported)}; a dry run lists what is not supported,"
            " and there is an option to skip it"
        )
    for check in plan.checks.values():
        check()
    if not dry_run:
        for step in plan.steps:
            step()
    return {
        "applied": not dry_run,
        "changes": dict(+counts),
        "unsupported": unsupported,
        "notes": plan.notes,
    }


def _items(
    sections: Sequence[Section], document: Mapping[str, Any]
) -> Iterator[tuple[Section | None, str, str, dict[str, Any]]]:
    known = {(section.key, section.component): section for section in sections}
    orders = {section.key: section.order for section in sections}
    if not orders.keys() & document.keys():
        raise PreconditionFailed(f"these are no definitions: there is none of {', '.join(orders)}")
    for key in sorted(document, key=lambda key: (key not in orders, orders.get(key, 0))):
        items = document[key]
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            if key in orders:
                raise PreconditionFailed(f"{key!r} must be a list of objects")
            continue
        for index, fields in enumerate(items):
            name = fields.get("name", fields.get("user", fields.get("destination")))
            if key == "global_parameters" and name in _ABOUT_THE_EXPORTER:
                continue
            component = str(fields.get("component")) if key == _PARAMETERS else ""
            label = f"{key}[{index}]" + (f" {name!r}" if name else "")
            yield known.get((key, component)), key, label, fields


def _some(problems: list[str]) -> str:
    more = len(problems) - _ERRORS_NAMED
    return "; ".join(problems[:_ERRORS_NAMED]) + (f"; and {more} more" if more > 0 else "")
