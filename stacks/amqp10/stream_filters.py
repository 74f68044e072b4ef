"""The filters of a source that apply to a stream: RabbitMQ's own, and AMQP Filter Expressions."""

from typing import Any, Final

import attrs

from parleymq.stacks.model import stream_options
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.amqp10.values import Array, Described, Symbol, Timestamp
from parleymq.stacks.model.ports.streams import TIME
from parleymq.stacks.model.stream_options import StreamOptions

from .arguments import to_amqp
from .performatives import Composite

_ARGUMENTS: Final = {
    "rabbitmq:stream-offset-spec": stream_options.OFFSET_HEADER,
    "rabbitmq:stream-filter": stream_options.FILTER,
    "rabbitmq:stream-match-unfiltered": stream_options.MATCH_UNFILTERED,
}
_SQL: Final = ("amqp:sql-filter", 0x120)
_PROPERTIES: Final = ("amqp:properties-filter", 0x173)
_APPLICATION_PROPERTIES: Final = ("amqp:application-properties-filter", 0x174)
_DESCRIPTORS: Final = (*_ARGUMENTS, *_SQL, *_PROPERTIES, *_APPLICATION_PROPERTIES)


def stream_filters_of(source: Composite) -> dict[str, Any]:
    """Some of RabbitMQ's clients name its filters by the key alone, with no descriptor."""
    return {
        key: value
        for key, value in (source["filter"] or {}).items()
        if value is not None and _described(key, value).descriptor in _DESCRIPTORS
    }


def filters_for(arguments: dict[str, Any]) -> dict[Symbol, Described]:
    """Return the filters that say the same as AMQP 0-9-1's arguments for a stream."""
    given = to_amqp(arguments)
    return {
        Symbol(name): Described(Symbol(name), given[argument])
        for name, argument in _ARGUMENTS.items()
        if argument in given
    }


def options_of(filters: dict[str, Any], owner: str) -> StreamOptions:
    found = [_described(key, value) for key, value in filters.items()]
    arguments = {
        _ARGUMENTS[each.descriptor]: list(each.value) if type(each.value) is Array else each.value
        for each in found
        if each.descriptor in _ARGUMENTS
    }
    options = stream_options.from_arguments(arguments, owner)
    if isinstance(arguments.get(stream_options.OFFSET_HEADER), Timestamp):
        options = attrs.evolve(options, start=TIME)
    sql = tuple(each.value for each in found if each.descriptor in _SQL)
    if not all(isinstance(text, str) for text in sql):
        raise PreconditionFailed("an SQL filter must hold a string")
    return attrs.evolve(
        options,
        sql=sql,
        properties=_references(found, _PROPERTIES),
        application_properties=_references(found, _APPLICATION_PROPERTIES),
    )


def _described(key: str, value: Any) -> Described:
    return value if isinstance(value, Described) else Described(key, value)


def _references(found: list[Described], kind: tuple[str, int]) -> tuple[tuple[str, Any], ...]:
    maps = [each.value for each in found if each.descriptor in kind]
    if not all(isinstance(m, dict) and all(isinstance(name, str) for name in m) for m in maps):
        raise PreconditionFailed(f"the filter {kind[0]} must hold a map from names to values")
    return tuple((str(name), value) for each in maps for name, value in each.items())
