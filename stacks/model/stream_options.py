"""What a consumer asks of a stream, and the two ways to write it: as arguments and as a query."""

import datetime
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any, Final

import attrs

from .ages import age_ms
from .errors import LimitExceeded, PreconditionFailed
from .ports.streams import FIRST, LAST, NEXT, OFFSET, TIME, UNFILTERED

OFFSET_HEADER: Final = "x-stream-offset"
"""This is both the consumer's argument and the header of each message that it gets."""
FILTER: Final = "x-stream-filter"
MATCH_UNFILTERED: Final = "x-stream-match-unfiltered"
ARGUMENTS: Final = (OFFSET_HEADER, FILTER, MATCH_UNFILTERED)
AGE: Final = -1
"""A start that the router turns into a TIME, by its own clock."""
MAX_FILTER_VALUES: Final = 1024

_PLACES: Final = {"first": FIRST, "last": LAST, "next": NEXT}
_EXPECTED_START: Final = "first, last, next, an offset, a time, or an age such as 30s, 1h or 7D"
_LATEST: Final = 1 << 60
_QUERY_NAMES: Final = ("from", "name", "filter", "unfiltered")


@attrs.frozen(kw_only=True)
class StreamOptions:
    """Where a consumer starts in a stream, and which messages it wants."""

    start: int = NEXT
    at: int = 0
    """The offset, the time or the age in milliseconds, for a start that needs one."""
    filter_values: tuple[bytes, ...] = ()
    name: str = ""
    """A consumer with a name resumes after its stored offset, which its acknowledgements move."""
    redelivers: bool = True
    """Whether a message that is given back comes again. In RabbitMQ it never does."""
    sql: tuple[str, ...] = ()
    """AMQP 1.0's SQL filters. A message must pass all of the filters."""
    properties: tuple[tuple[str, Any], ...] = ()
    """Fields of AMQP 1.0's properties, each with the value that it must match."""
    application_properties: tuple[tuple[str, Any], ...] = ()


def from_arguments(arguments: Mapping[str, Any], owner: str) -> StreamOptions:
    """Read RabbitMQ's consumer arguments. `owner` names the stream in an error."""

    def invalid(name: str, expected: str) -> PreconditionFailed:
        return PreconditionFailed(f"invalid arg '{name}' for {owner}: expected {expected}")

    start = _start_of(arguments.get(OFFSET_HEADER, "next"))
    if start is None:
        raise invalid(OFFSET_HEADER, _EXPECTED_START)
    given = arguments.get(FILTER, ())
    values = given if isinstance(given, list | tuple) else [given]
    if (FILTER in arguments and not values) or not all(isinstance(v, str | bytes) for v in values):
        raise invalid(FILTER, "a string, or a list of strings")
    if len(values) > MAX_FILTER_VALUES:
        raise LimitExceeded(f"a consumer is limited to {MAX_FILTER_VALUES} filter values")
    unfiltered = arguments.get(MATCH_UNFILTERED, False)
    if not isinstance(unfiltered, bool):
        raise invalid(MATCH_UNFILTERED, "true or false")
    wanted = [v.encode(errors="replace") if isinstance(v, str) else v for v in values]
    if wanted and unfiltered:
        wanted.append(UNFILTERED)
    return StreamOptions(start=start[0], at=start[1], filter_values=tuple(wanted))


def from_query(query: str, owner: str) -> StreamOptions:
    """Read what follows the `?` in `stream:NAME?from=1h&name=billing`."""
    given: dict[str, list[str]] = {}
    for part in filter(None, query.split("&")):
        # Unlike in a form, a plus is itself, since a time may have one.
        name, _, value = map(urllib.parse.unquote, part.partition("="))
        if name not in _QUERY_NAMES:
            known = ", ".join(_QUERY_NAMES)
            raise PreconditionFailed(f"unknown option {name!r} for {owner}; there are {known}")
        if not value or (name in given and name != "filter"):
            raise PreconditionFailed(f"the option {name!r} for {owner} takes exactly one value")
        given.setdefault(name, []).append(value)
    start = read_start(text := given.get("from", ["next"])[0])
    if _start_of(start) is None:
        raise PreconditionFailed(f"from={text} is wrong for {owner}: expected {_EXPECTED_START}")
    unfiltered = given.get("unfiltered", ["false"])[0]
    if unfiltered not in ("true", "false"):
        raise PreconditionFailed(f"the option 'unfiltered' for {owner} is true or false")
    arguments = {OFFSET_HEADER: start, MATCH_UNFILTERED: unfiltered == "true"}
    if "filter" in given:
        arguments[FILTER] = given["filter"]
    return attrs.evolve(from_arguments(arguments, owner), name=given.get("name", [""])[0])


def read_start(text: str) -> object:
    """Turn an offset, or a time in ISO 8601, into a value for `x-stream-offset`."""
    if re.fullmatch("[0-9]{1,20}", text):
        return int(text)
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        return text


def _start_of(value: object) -> tuple[int, int] | None:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        age = age_ms(value)
        return (_PLACES[value], 0) if value in _PLACES else (AGE, age) if age else None
    if isinstance(value, datetime.datetime):
        moment = value if value.tzinfo else value.replace(tzinfo=datetime.UTC)
        return TIME, max(0, round(1000 * moment.timestamp()))
    if isinstance(value, int) and not isinstance(value, bool):
        return OFFSET, max(0, min(int(value), _LATEST))
    return None
