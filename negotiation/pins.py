"""A pin makes outgoing connections offer exactly one version of a family."""

import difflib
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Self, TypeVar

import attrs

from .errors import PinError, list_versions
from .registry import Registry
from .stack import Stack

OPTIONS_VARIABLE = "PARLEYMQ_OPTS"
_PIN = re.compile(r"swiftmq\.(.+)\.version")

S = TypeVar("S", bound=Stack)


@attrs.frozen
class Pins:
    """Finds the version that a family is pinned to.

    A version given in code wins, then `-D`, then the family's variable, then PARLEYMQ_OPTS.
    """

    properties: Mapping[str, str] = attrs.field(factory=dict)
    environment: Mapping[str, str] = attrs.field(factory=lambda: os.environ, repr=False)

    @classmethod
    def from_definitions(cls, definitions: Iterable[str]) -> Self:
        """Read the `name=value` texts that followed `-D` on a command line."""
        return cls(_properties(definitions))

    def version(self, family: str, given: int | None = None) -> int | None:
        if given is not None:
            return given
        name = f"swiftmq.{family}.version"
        variable = name.upper().replace(".", "_")
        if name in self.properties:
            return _number(self.properties[name], f"-D{name}")
        if self.environment.get(variable):
            return _number(self.environment[variable], variable)
        options = self._options()
        if name in options:
            return _number(options[name], f"-D{name} in {OPTIONS_VARIABLE}")
        return None

    def offered(self, family: str, stacks: Sequence[S], given: int | None = None) -> list[S]:
        """Return the stacks of a family that an outgoing connection offers."""
        version = self.version(family, given)
        chosen = [stack for stack in stacks if version in (None, stack.version)]
        if not chosen and version is not None:
            available = list_versions(stack.version for stack in stacks)
            raise PinError(f"{family} is pinned to {version!r}, but this side has {available}")
        return chosen

    def check(self, registry: Registry) -> None:
        """Refuse a pin that could never take effect."""
        known = registry.families()
        for family in sorted(self.families()):
            is_given = f"swiftmq.{family}.version" in self.properties
            # Variables are shared with processes that have other plugins, and so other families.
            if family not in known and (
                is_given or difflib.get_close_matches(family, known, 1, 0.7)
            ):
                raise PinError(
                    f"there is no family {family!r} to pin; there are {', '.join(known)}"
                )
            if is_given:
                self.offered(family, registry.stacks(family))

    def families(self) -> set[str]:
        """Return the families that are pinned by `-D` or by the environment."""
        variables = (name for name, value in self.environment.items() if value)
        spelt = (name.lower().replace("_", ".") for name in variables if name.isupper())
        pins = map(_PIN.fullmatch, (*self.properties, *self._options(), *spelt))
        return {pin[1] for pin in pins if pin}

    def _options(self) -> dict[str, str]:
        try:
            words = shlex.split(self.environment.get(OPTIONS_VARIABLE, ""))
        except ValueError as error:
            raise PinError(f"{OPTIONS_VARIABLE}: {error}") from error
        for word in words:
            if not word.startswith("-D"):
                raise PinError(f"{OPTIONS_VARIABLE} takes only -Dname=value, not {word!r}")
        return _properties(word[2:] for word in words)


def _properties(definitions: Iterable[str]) -> dict[str, str]:
    properties = {}
    for definition in definitions:
        name, equals, value = definition.partition("=")
        if not name or not equals:
            raise PinError(f"write -Dname=value, not {'-D' + definition!r}")
        if not _PIN.fullmatch(name):
            raise PinError(f"unknown property {name!r}; a pin is -Dswiftmq.FAMILY.version=N")
        properties[name] = value
    return properties


def _number(text: str, source: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise PinError(f"{source} must be a version number, not {text!r}") from None
