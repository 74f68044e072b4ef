"""What a binding must be like before it is saved."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from parleymq.stacks.kit.jndi.bindings import ALIAS, DESTINATION, FACTORY, KINDS, Binding
from parleymq.stacks.kit.urls import Url, UrlError
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import pack_name

_MAX_ITEMS: Final = 32
_MAX_HOSTS_CHARACTERS: Final = 2048
_MAX_SECONDS: Final = 86_400


def check_binding(binding: Binding) -> None:
    check_name(binding.name)
    if binding.kind not in KINDS:
        raise PreconditionFailed(f"a binding's kind is one of {', '.join(KINDS)}")
    if binding.target if binding.kind == FACTORY else binding.options:
        raise PreconditionFailed("a factory has options, and other bindings have a target")
    if binding.kind == ALIAS:
        check_name(binding.target)
    elif binding.kind == DESTINATION:
        pack_name(binding.target)
        Destination.parse(binding.target)
    else:
        _check_options(binding.options)


def check_name(name: str) -> None:
    pack_name(name)
    if not name:
        raise PreconditionFailed("a name cannot be empty")


def _check_options(options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if option not in _OPTIONS:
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
