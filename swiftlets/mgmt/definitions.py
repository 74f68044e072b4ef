"""Definitions in RabbitMQ's JSON layout: what each Swiftlet declares of them, and their export."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Final, TypeVar

import attrs

from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.model.errors import NotFound, PreconditionFailed, Unsupported
from parleymq.swiftlets.kernel.slices import ReadOnce, gathered, ordered
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from .call import Call
from .spelling import field
from .values import TYPE_NAMES

T = TypeVar("T")
Fields = Mapping[str, Any]
Key = tuple[str, ...]
"""An item's kind and names, as `("queue", vhost, name)`."""

PRODUCT_NAME: Final = "ParleyMQ"
_IDENTITY: Final = ("user", "vhost", "name", "source", "destination", "routing_key")


@attrs.frozen
class Item:
    """One object of a list in the file."""

    fields: Fields = attrs.field(repr=False)

    def take(self, key: str, kind: type[T], default: T | None = None) -> T:
        """A field's value. Without a default it must be there."""
        value = field(self.fields, key)
        if value is None or (kind is dict and value == []):
            value = default
        if type(value) is not kind:
            raise PreconditionFailed(f"{key!r} must be of type {TYPE_NAMES[kind]}")
        if isinstance(value, dict) and not all(type(name) is str for name in value):
            raise PreconditionFailed(f"the keys of {key!r} must be text")
        return value

    def refuse(self, *keys: str) -> None:
        """RabbitMQ acts on these fields, and this router cannot. They must be empty or false."""
        for key in keys:
            if field(self.fields, key) not in (None, False, "false", "", [], {}):
                raise Unsupported(f"{key!r} is not supported")


@attrs.define
class Plan:
    call: Call
    steps: list[Callable[[], object]] = attrs.field(factory=list)
    """What applies it. A step must not fail: check all that it needs while planning."""
    checks: dict[str, Callable[[], None]] = attrs.field(factory=dict)
    """Run when every item is planned, for rules about the whole."""
    planned: dict[Key, Any] = attrs.field(factory=dict)
    """What earlier items will make."""
    left_out: set[Key] = attrs.field(factory=set)
    """What is unsupported, or depends on something that is."""
    dependents: dict[Key, list[Key]] = attrs.field(factory=dict)
    is_export: bool = False
    """RabbitMQ wrote the file, so what it lacks is no slip of the pen."""
    notes: list[str] = attrs.field(factory=list)
    unsupported: list[str] = attrs.field(factory=list)
    errors: list[str] = attrs.field(factory=list)

    def apply(self) -> None:
        for step in self.steps:
            step()

    @contextlib.contextmanager
    def supporting(self, key: Key, needs: Sequence[Key] = ()) -> Iterator[None]:
        """If the checks in it fail, whatever depends on this item is left out with it."""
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
        """This includes items that were planned before what they need was found unsupported."""
        found, waiting = set(self.left_out), list(self.left_out)
        while waiting:
            more = set(self.dependents.get(waiting.pop(), ())) - found
            found |= more
            waiting += more
        return found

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
    gradual: bool = attrs.field(default=False, kw_only=True)
    """For a long list. `export` notes what exists when it is called, and its result is read in
    slices and then sorted."""
    storable: Callable[[Fields], Fields] = attrs.field(default=dict, kw_only=True)
    """An item as it may be kept in the store while a large import runs."""
    own_defaults: Fields = attrs.field(factory=dict, kw_only=True)
    """What a missing field means in a file that ParleyMQ exported, where RabbitMQ's differs."""


async def export(call: Call, sections: Sequence[Section]) -> dict[str, Any]:
    """What exists at one moment, so that no binding is without its ends."""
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
