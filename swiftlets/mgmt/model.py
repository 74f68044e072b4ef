"""What the hook `parleymq_entities` may return. Built-in Swiftlets and plugins use it alike.

    @hookimpl
    def parleymq_entities() -> list[object]:
        return [
            Collection[Job](
                name="jobs",
                summary="Scheduled jobs.",
                items=lambda call: call.kernel.get(JobsSwiftlet).jobs,
                properties=(
                    settable("interval_ms", int, "How often it runs.", required=True),
                    metric("runs", "How often it has run."),
                ),
                create=lambda call, name, interval_ms: ...,
                update=lambda call, job, **values: ...,
                delete=lambda call, job: ...,
                commands=(Command("start", "Run it now.", lambda call, job: job.start()),),
            )
        ]

That gives `/jobs` and `/jobs/NAME` in every tool. The tree checks rights, names and types, logs
each change and waits for the store to sync. A handler saves what must persist with `store.put`,
and refuses by raising a `ParleyError` before it changes anything. Handlers run on the router's
loop; one with much to do is `async`, and awaits `kernel.scheduler.next_slice()` now and then.
A Swiftlet's settings appear under `/settings` with no further declaration.

| Return a | to add |
|---|---|
| `Collection` | entities with properties, metrics and commands |
| `Live` | a setting that can be changed while the router runs |
| `Diagnosis` | an answer to `why` |
| `Check` | something that may need attention |
| `StackUsers` | those who use a stack, for `versions` and `retire` |
| `definitions.Section` | a list in the definitions file |
"""

import enum
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import attrs

from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.queues.queue import Queue

from .call import Call

T = TypeVar("T")


class Password:
    """A tool turns a value of this type into a SCRAM verifier. Handlers get a `Verifier`."""


class Given(enum.StrEnum):
    """This says when an administrator may give a property's value."""

    NEVER = "never"
    AT_CREATION = "at creation"
    ANY_TIME = "any time"


@attrs.frozen
class Property:
    """A property is a value of an entity, or a parameter of a command.

    Handlers are passed only those that the tool gave.
    """

    name: str
    type: type
    """The type is str, int, float, bool, list (of text), dict, Password, or object for any."""
    summary: str
    get: Callable[[Any], Any] | None = None
    """This reads the value from an entity. By default, the attribute of the same name is read."""
    given: Given = attrs.field(default=Given.NEVER, kw_only=True)
    required: bool = attrs.field(default=False, kw_only=True)
    clearable: bool = attrs.field(default=False, kw_only=True)
    """The value can be set to None, which is written `none`."""
    secret: bool = attrs.field(default=False, kw_only=True)
    """The value is never shown or logged."""
    listed: bool = attrs.field(default=True, kw_only=True)
    """A listing shows the property unless other properties are asked for."""
    metric: bool = attrs.field(default=False, kw_only=True)
    """The value is a number that changes by itself. On the wire, this flag is called `figure`."""
    choices: Mapping[str, str] = attrs.field(factory=dict, kw_only=True, hash=False)
    """A form offers these values, each with what it means. The handler still checks the value."""
    keys: Sequence["Property"] = attrs.field(default=(), kw_only=True, hash=False)
    """A form offers these keys of a map."""

    def reader(self) -> Callable[[Any], Any]:
        return self.get or operator.attrgetter(self.name)


Getter = Callable[[Any], Any] | None


def metric(name: str, summary: str, get: Getter = None, **details: Any) -> Property:
    """Declare a number that changes by itself, such as the depth of a queue."""
    return Property(name, int, summary, get, given=Given.NEVER, metric=True, **details)


def fixed(name: str, type: type, summary: str, get: Getter = None, **details: Any) -> Property:
    """Declare a property that is given at creation, or a command's parameter."""
    return Property(name, type, summary, get, given=Given.AT_CREATION, **details)


def settable(name: str, type: type, summary: str, get: Getter = None, **details: Any) -> Property:
    """Declare a property that an administrator may give at creation or change later."""
    return Property(name, type, summary, get, given=Given.ANY_TIME, **details)


@attrs.frozen
class Command:
    """Something that a tool can do to an entity."""

    name: str
    summary: str
    run: Callable[..., Any]
    """It is called as `run(call, entity, **parameters)`, and the tool gets what it returns."""
    parameters: tuple[Property, ...] = ()
    changes: bool = attrs.field(default=True, kw_only=True)
    private: bool = attrs.field(default=False, kw_only=True)
    """Only administrators may run the command, even though it changes nothing."""
    reports_progress: bool = attrs.field(default=False, kw_only=True)
    """The command may take long, and says how far it has come with `call.progress`."""
    superseded: bool = attrs.field(default=False, kw_only=True)
    """This is another command's former name. Older tools ask for it, and newer ones hide it."""


@attrs.frozen
class Unindexed(Mapping[str, T]):
    """`Collection.items` returns this where building a dict by name would take too long."""

    pairs: Callable[[], Iterable[tuple[str, T]]]
    """It gives each name and entity that exists when it is called, and is read in slices."""
    find: Callable[[str], T | None]
    max_listed: int = 0
    """A listing of more is refused, since it would take too much memory. 0 is no limit."""

    def __getitem__(self, name: str) -> T:
        if (found := self.find(name)) is None:
            raise KeyError(name)
        return found

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self.pairs())

    def __len__(self) -> int:
        return sum(1 for _ in self.pairs())


@attrs.frozen(kw_only=True)
class Collection(Generic[T]):
    """Entities of one kind, which every tool shows under `/NAME`."""

    name: str
    summary: str
    items: Callable[[Call], Mapping[str, T]]
    properties: tuple[Property, ...] = ()
    commands: tuple[Command, ...] = ()
    create: Callable[..., str | None] | None = None
    """It is called as `create(call, name, **values)`.

    Where `named` is false, it returns the name that it chose.
    """
    update: Callable[..., None] | None = None
    """It is called as `update(call, entity, **values)`."""
    delete: Callable[[Call, T], None] | None = None
    named: bool = True
    single: bool = False
    """The collection has one entity, under the empty name, and its own path leads to that."""
    scoped: bool = False
    """The entities are those of `call.vhost`, and that vhost's managers may look at them."""
    private: bool = False
    """Only administrators may look. Otherwise users tagged `monitoring` may, too."""
    delegates: tuple[str, ...] = ()
    """These tags may change entities, as `administrator` may.

    The handlers must then check permissions with `call.require`.
    """


@attrs.frozen
class Live:
    """A live setting can be changed while the router runs.

    The Swiftlet's `settings` are replaced, and then `apply` is called.
    """

    section: str
    key: str
    apply: Callable[[Kernel], None] | None = None
    first_default: Any = None
    """If the default has changed, this is what earlier releases had."""


@attrs.frozen
class Diagnosis:
    """A source of answers to `why`."""

    causes: Callable[[Call, Queue], Iterable[tuple[str, ...]]]
    """It says why a queue is not draining.

    Each cause is a few fixed words, the details, and optionally the path of an entity to look at.
    """


@attrs.frozen
class Problem:
    """Something that needs an operator's attention."""

    problem: str
    """This is a few fixed words."""
    detail: str
    see: str
    """This is the path of the entity to look at."""
    vhost: str | None = None
    is_urgent: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class Check:
    """A source of problems for `attention` and the Explorer's first page."""

    problems: Callable[[Call], Iterable[Problem]]
    """It yields what needs attention now, in any vhost. Other work runs between two problems."""


@attrs.frozen(kw_only=True)
class Use:
    """A `Use` describes one peer that uses a stack now."""

    stack: str
    """This is the stack's name, such as `smqp 400`."""
    who: str
    offered: tuple[int, ...] = ()
    """The peer has these versions. The tuple is empty where they are not known."""
    end: Callable[[str], None] | None = None
    """This disconnects the peer, and takes the reason."""
    is_away: bool = False
    """The peer is not connected, and needs the stack when it returns."""


@attrs.frozen
class StackUsers:
    """Tells `versions` and `retire` who uses a family's stacks."""

    uses: Callable[[Kernel], Iterable[Use]] = lambda kernel: ()
    report: Callable[[Kernel, Callable[[str, str], None]], None] | None = None
    """A family without connections sets this. It gets a function to call with a stack's name and
    its user at each request, and that user then counts for a while."""
    lifelines: tuple[str, ...] = ()
    """A tool that reaches this router through other routers depends on these families."""
