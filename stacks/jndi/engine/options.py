"""Validates a connection factory's options, at both ends."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from parleymq.stacks.kit.urls import Url, UrlError
from parleymq.stacks.model.errors import PreconditionFailed

_MAX_ITEMS: Final = 32
_MAX_HOSTS_CHARACTERS: Final = 2048
_MAX_SECONDS: Final = 86_400


def check_options(options: Mapping[str, Any], ignore_unknown: bool = False) -> None:
    for option, value in options.items():
        if option not in _OPTIONS:
            if ignore_unknown:
                continue
            raise PreconditionFailed(f"a factory has {', '.join(_OPTIONS)}, not {option!r:.60}")
        is_valid, wanted = _OPTIONS[option]
        if not is_valid(value):
            raise PreconditionFailed(f"a factory's {option} must be {wanted}")


def _are_hosts(value: object) -> bool:
    if not isinstance(value, str) or len(value) > _MAX_HOSTS_CHARACTERS or set(value) & set("@/?"):
        return False
    try:
        Url.parse(f"smqp://{value}")
    except UrlError:
        return False
    return all(host.strip() for host in value.split(","))


def _are_versions(value: object) -> bool:
    if not isinstance(value, list | tuple) or not 0 < len(value) <= _MAX_ITEMS:
        return False
    return all(type(version) is int and version > 0 for version in value)


def _are_seconds(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= _MAX_SECONDS


_OPTIONS: Final[Mapping[str, tuple[Callable[[Any], bool], str]]] = {
    "hosts": (_are_hosts, "HOST:PORT, or several with commas between"),
    "versions": (_are_versions, f"a list of 1 to {_MAX_ITEMS} version numbers"),
    "heartbeat": (_are_seconds, f"seconds, up to {_MAX_SECONDS}"),
    "reconnect": (_are_seconds, f"true, false, or seconds up to {_MAX_SECONDS}"),
}
