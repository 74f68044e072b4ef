"""Definitions in RabbitMQ's JSON layout: what each Swiftlet declares of them, and their export."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, TypeVar

import attrs

from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.model.errors import NotFound, PreconditionFailed, Unsupported
from parleymq.swiftlets.kernel.slices import ReadOnce, gathered, ordered
from parleymq.swiftlets.queues.rules.policies import INSTEAD_OF_FEDERATION
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from .call import Call
from .model import Property
from .spelling import field
from .values import TYPE_NAMES, convert

T = TypeVar("T")
Fields = Mapping[str, Any]
Key = tuple[str, ...]
"""A key is an item's kind and names, as in `("queue", vhost, name)`."""

PRODUCT_NAME: Final = "ParleyMQ"
_IDENTITY: Final = ("user", "vhost", "name", "exchange", "source", "destination", "routing_key")
_TAGS: Final = Property("tags", list, "")


@attrs.frozen
class Item:
    """An item is one JSON object from a list in the definitions file."""

    fields: Fields = attrs.field(repr=False)

    def take(self, key: str, kind: type[T], default: T | None = None) -> T:
        """Return a field's value. A field without a default is required."""
        value = field(self.fields, key)
        if value is None or (kind is dict and value == []):
            value = default
        if type(value) is not kind:
            raise PreconditionFailed(f"{key!r} must be of type {TYPE_NAMES[kind]}")
        if isinstance(value, dict) and not all(type(name) is str for name in value):
            raise PreconditionFailed(f"the keys of {key!r} must be text")
        return value

    def flag(self, key: str, default: bool) -> bool:
        """RabbitMQ takes a boolean as text too."""
        value = field(self.fields, key)
        return value == "true" if value in ("true", "false") else self.take(key, bool, default)

    def tags(self) -> list[str]:
        """Return the field `tags`, which is a list or text with commas."""
        return list(convert(_TAGS, self.fields.get("tags") or []))

    def refuse(self, *keys: str) -> None:
        """Refuse these fields unless they are empty or false: RabbitMQ acts on them, and this
        router cannot."""
        for key in keys:
            if field(self.fields, key) not in (None, False, "false", "", [], {}):
                raise Unsupported(f"{key!r} is not supported")


@attrs.define
class Plan:
    call: Call
    steps: list[Callable[[], object]] = attrs.field(factory=list)
    """These steps apply the plan. None may fail, so check all that a step needs while planning."""
    checks: dict[str, Callable[[], None]] = attrs.field(factory=dict)
    """These checks run once every item is planned, for rules that span several items."""
    planned: dict[Key, Any] = attrs.field(factory=dict)
    """This holds what the items planned so far will create, by key."""
    left_out: set[Key] = attrs.field(factory=set)
    """These items are unsupported, or depend on one that is."""
    dependents: dict[Key, list[Key]] = attrs.field(factory=dict)
    is_export: bool = False
    """RabbitMQ exported the file, so a missing queue is no typing mistake."""
    notes: list[str] = attrs.field(factory=list)
    unsupported: list[str] = attrs.field(factory=list)
    errors: list[str] = attrs.field(factory=list)

    def __enter__(self) -> "Plan":
        return self

    def __exit__(self, *exception: object) -> None:
        # Steps and checks may refer back to the plan, which would be reference cycles.
        self.steps.clear()
        self.checks.clear()

    def apply(self) -> None:
        for step in self.steps:
            step()

    @contextlib.contextmanager
    def supporting(self, key: Key, needs: Sequence[Key] = ()) -> Iterator[None]:
        """If the block raises, leave out the item `key` and every item that depends on it."""
        for needed in needs:
            self.dependents.setdefault(needed, []).append(key)
        self.left_out.add(key)
        yield
        self.require(*(needed for needed in needs if needed != key))
        self.left_out.discard(key)

    def require(self, *needs: Key) -> None:
        for kind, *_, name in filter(self.left_out.__contains__, needs):
            raise Unsupported(f"it depends on the {kind} {name!r}, which is not supported")

    def all_left_out(self) -> set[Key]:
        """Return every item that is left out, including those that were planned before something
        that they need was found unsupported."""
        found, waiting = set(self.left_out), list(self.left_out)
        while waiting:
            more = set(self.dependents.get(waiting.pop(), ())) - found
            found |= more
            waiting += more
        return found

    def vhost(self, item: Item) -> str:
        """Return the item's vhost, which must exist or be planned.

        A file of a single vhost names none, so the call's vhost is the default.
        """
        name = item.take("vhost", str, self.call.vhost)
        exists = name in self.call.kernel.get(QueuesSwiftlet).hosts
        if not exists and ("vhost", name) not in self.planned:
            raise NotFound(f"no vhost {name!r}")
        return name


@attrs.frozen
class Section:
    """A section is one list of the definitions file. The lowest `order` is planned first."""

    key: str
    order: int
    export: Callable[[Call], Iterable[dict[str, Any]]]
    plan: Callable[[Plan, Item], None]
    """It adds an item's steps to the plan.

    It raises Unsupported for an item that may be skipped, and another ParleyError for one that is
    wrong.
    """
    component: str = ""
    """Several sections share the key `parameters`. Each takes the items of its component."""
    gradual: bool = attrs.field(default=False, kw_only=True)
    """The list may be long. `export` notes what exists when it is called, and its result is read in
    slices and then sorted."""
    storable: Callable[[Fields], Fields] = attrs.field(default=dict, kw_only=True)
    """It returns an item in a form that is safe to store while a large import runs."""
    own_defaults: Fields = attrs.field(factory=dict, kw_only=True)
    """These defaults apply to files that ParleyMQ exported, where they differ from RabbitMQ's."""


def unknown_component(name: object) -> str:
    """Say why a kind of parameter, or a list in a definitions file, is refused."""
    instead = f"; {INSTEAD_OF_FEDERATION}" if "federation" in str(name) else ""
    return f"{name!r} is not supported{instead}"


async def export(call: Call, sections: Sequence[Section]) -> dict[str, Any]:
    """Export the definitions as of one moment, so that no binding lacks its queue or exchange."""
    document: dict[str, Any] = {"product_name": PRODUCT_NAME, "product_version": VERSION}
    begun = [
        (section, section.export(call) if section.gradual else list(section.export(call)))
        for section in sorted(sections, key=lambda section: section.order)
    ]
    for section, items in begun:
        if section.gradual:
            items = await ordered(
                call.kernel.scheduler, await gathered(call.kernel.scheduler, items), _identity
            )
        document.setdefault(section.key, ReadOnce()).extend(items)
    return document


def _identity(item: Fields) -> list[str]:
    return [item[key] for key in _IDENTITY if key in item]
