"""Checks values against their declared types. Text, as typed in a shell, is read as the type."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

from parleymq.stacks.kit.verifier import Verifier
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.view import MAX_DEPTH
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced

from .model import Password, Property

HIDDEN: Final = "(hidden)"
TYPE_NAMES: Final[Mapping[type, str]] = {
    str: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "list",
    dict: "map",
    Password: "password",
    object: "any",
}
_EXPECTED: Final[Mapping[type, str]] = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list, as in a,b",
    dict: """a JSON object, as in '{"key": 1}'""",
}
MAX_CONTAINERS: Final = 2**20
"""One request may hold this many maps and lists. One packed byte can take sixty in memory."""
_LONGEST_NUMBER_BITS: Final = 2048
_BOOLEANS: Final = {
    "true": True,
    "yes": True,
    "on": True,
    "false": False,
    "no": False,
    "off": False,
}
_BEFORE_PASSWORD: Final = re.compile(r"://[^:/\s]*:")


def checked(declared: Iterable[Property], values: Mapping[str, Any], owner: str) -> dict[str, Any]:
    by_name = {each.name: each for each in declared}
    for name in values:
        if name not in by_name:
            raise PreconditionFailed(
                f"{owner} takes no {name!r}; it takes {', '.join(by_name) or 'nothing'}"
            )
    return {name: convert(by_name[name], value) for name, value in values.items()}


def require_all(declared: Iterable[Property], values: Mapping[str, Any], owner: str) -> None:
    for each in declared:
        if each.required and each.name not in values:
            raise PreconditionFailed(f"{owner} needs {each.name}: {each.summary}")


def convert(declared: Property, value: Any) -> Any:
    kind = declared.type
    if declared.clearable and value in (None, "none"):
        return None
    if kind is Password:
        return Verifier.parse(str(value))
    try:
        if isinstance(value, str):
            value = _from_text(kind, value)
            for _ in _nested(value, declared.name):
                pass
        if _fits(kind, value):
            return value
    except (KeyError, ValueError, RecursionError):
        pass  # The same refusal serves, and it never repeats a value that may be secret.
    raise PreconditionFailed(f"{declared.name} must be {_EXPECTED.get(kind, 'text')}")


async def check_request(scheduler: Scheduler, request: Any) -> None:
    """Refuse a request that nests too deeply to be stored and shown."""
    async for _ in sliced(scheduler, _nested(request, "the request"), CHEAP_ITEMS):
        pass


def containers_in(value: Any) -> int:
    if type(value) not in (dict, list):
        return 0
    return 1 + sum(type(inner) in (dict, list) for inner in _nested(value, "the request"))


def _nested(value: Any, name: str) -> Iterator[Any]:
    """Yield every nested value, level by level, and refuse nesting beyond the limit."""
    level = [value] if type(value) in (dict, list) else []
    for depth in range(1, MAX_DEPTH + 1):
        outers, level = level, []
        for outer in outers:
            for inner in outer.values() if isinstance(outer, dict) else outer:
                if depth == MAX_DEPTH:
                    raise PreconditionFailed(f"{name} nests deeper than the limit of {MAX_DEPTH}")
                if type(inner) in (dict, list):
                    level.append(inner)
                elif type(inner) is int and inner.bit_length() > _LONGEST_NUMBER_BITS:
                    raise PreconditionFailed(f"{name} has a number too long to be shown")
                yield inner
        if not level:
            return


def without_passwords(text: str) -> str:
    """Hide the password in a URL, even if it is not escaped as it should be."""
    login, _, rest = text.rpartition("@")
    found = _BEFORE_PASSWORD.search(login)
    return f"{login[: found.end()]}{HIDDEN}@{rest}" if found else text


def _from_text(kind: type, text: str) -> Any:
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if kind is dict or (kind is list and text.startswith("[")):
        return json.loads(text)
    if kind is list:
        return [word.strip() for word in text.split(",") if word.strip()]
    return kind(text) if kind in (int, float) else text


def _fits(kind: type, value: Any) -> bool:
    if kind is float:
        return type(value) in (int, float) and math.isfinite(value)
    if kind in (list, dict):
        return type(value) is kind and all(isinstance(each, str) for each in value)
    return kind is object or type(value) is kind
