"""A pin makes outgoing connections offer exactly one version of a family."""

import difflib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self, TypeVar

import attrs

from .errors import PinError, list_versions
from .registry import Registry
from .stack import Stack

OPTIONS_VARIABLE = "PARLEYMQ_OPTS"
_PIN = re.compile(r"swiftmq\.(.+)\.version")
_NUMBER = re.compile(r"\s*[0-9]{1,9}\s*")
_LIKE_OPTIONS = (OPTIONS_VARIABLE, "PARLEYMQ_OPTIONS", "SWIFTMQ_OPTS")
_PREFIXES = ("swiftmq", "parleymq")

S = TypeVar("S", bound=Stack)


@attrs.frozen
class Pin:
    """The version that a family is pinned to, and the place that says so."""

    version: int
    source: str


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

    def of(self, family: str) -> Iterator[Pin]:
        """Yield a family's pins from `-D` and the environment, the strongest first."""
        name = _property_of(family)
        if name in self.properties:
            yield _pin(self.properties[name], f"-D{name}")
        if text := self.environment.get(_variable_of(family)):
            yield _pin(text, _variable_of(family))
        if name in (options := self._options()):
            yield _pin(options[name], f"-D{name} in {OPTIONS_VARIABLE}")

    def version(self, family: str, given: int | None = None) -> int | None:
        """Return the version that a family is pinned to, or None."""
        return next((pin.version for pin in self.of(family)), None) if given is None else given

    def offered(self, family: str, stacks: Sequence[S], given: int | None = None) -> list[S]:
        """Return the stacks of a family that an outgoing connection offers."""
        if isinstance(given, str):
            raise PinError(f"a version must be a number, not the text {given!r}")
        version = self.version(family, given)
        if other := next((stack for stack in stacks if stack.family != family), None):
            raise PinError(f"{other.name} is not of the family {family!r}")
        if version is None:
            self._refuse_near_misses(family, stacks)
        chosen = [stack for stack in stacks if version in (None, stack.version)]
        if not chosen and version is not None:
            available = list_versions(stack.version for stack in stacks)
            source = f" by {next(self.of(family)).source}" if given is None else ""
            raise PinError(
                f"{family} is pinned to {version!r}{source}, but this side has {available}"
            )
        return chosen

    def check(self, registry: Registry) -> None:
        """Refuse a pin that could never take effect, and give the right spelling of a near miss."""
        known = registry.families()
        for name in self.properties:
            if (family := _family_of(name)) not in known:
                raise _no_family(f"-D{name}", family, known)
            self.offered(family, registry.stacks(family))
        # Variables are shared with processes that have other plugins, and so other families.
        for name in self._options():
            if (family := _family_of(name)) not in known and _nearest(family, known):
                raise _no_family(f"-D{name} in {OPTIONS_VARIABLE}", family, known)
        for name, family in self._variables().items():
            value = int(self.environment[name])
            having = [stack.family for stack in registry.all_stacks() if stack.version == value]
            near = (family not in known and _nearest(family, having)) or _nearest(family, known)
            if not near or name == _variable_of(near):
                continue
            # A lower number is something else, such as a release of the product.
            if value >= registry.stacks(near)[0].version:
                raise PinError(f"{name} is not a pin; write {_variable_of(near)}")

    def families(self) -> set[str]:
        """Return the families that `-D` or the environment pins, or seems meant to pin."""
        names = (*self.properties, *self._options())
        return {*map(_family_of, names), *self._variables().values()}

    def _refuse_near_misses(self, family: str, stacks: Sequence[Stack]) -> None:
        """These can be told without knowing the other families."""
        versions = {str(stack.version) for stack in stacks if not stack.is_foreign}
        for name, value in self.environment.items():
            if f"-D{_property_of(family)}=" in value and _nearest(name, _LIKE_OPTIONS, 0.85):
                raise PinError(f"{name} is not read; write {OPTIONS_VARIABLE}")
            if value in versions and self._variables().get(name) == family:
                raise PinError(f"{name} is not a pin; write {_variable_of(family)}")

    def _variables(self) -> dict[str, str]:
        """Return the family of each variable that holds a number and is spelt much like a pin."""
        found = {}
        for name in self.environment:
            prefix, *family = re.split(r"[_.-]", name.lower())
            if len(family) < 2 or not _NUMBER.fullmatch(self.environment.get(name, "")):
                continue
            # By the usual measure, "session" would be near enough.
            is_version = _nearest(family.pop(), ["version", "ver"], 0.8)
            if is_version and _nearest(prefix, _PREFIXES):
                found[name] = ".".join(family)
        return found

    def _options(self) -> dict[str, str]:
        try:
            words = shlex.split(self.environment.get(OPTIONS_VARIABLE, ""))
        except ValueError as error:
            raise PinError(f"{OPTIONS_VARIABLE}: {error}") from error
        for word in words:
            if not word.startswith("-D"):
                raise PinError(f"{OPTIONS_VARIABLE} takes only -Dname=value, not {word!r}")
        return _properties(word[2:] for word in words)


def _property_of(family: str) -> str:
    return f"swiftmq.{family}.version"


def _variable_of(family: str) -> str:
    return re.sub(r"[.-]", "_", _property_of(family).upper())


def _family_of(name: str) -> str:
    return name.partition(".")[2].rpartition(".")[0]


def _nearest(word: str, known: Sequence[str], likeness: float = 0.7) -> str:
    # Two swapped letters can leave a word as like another as it is like the one that was meant.
    same_letters = [each for each in known if sorted(each) == sorted(word)]
    found = difflib.get_close_matches(word, same_letters or known, 1, likeness)
    return found[0] if found else ""


def _no_family(source: str, family: str, known: list[str]) -> PinError:
    near = _nearest(family, known)
    advice = f"write -D{_property_of(near)}" if near else f"there are {', '.join(known)}"
    return PinError(f"{source}: there is no family {family!r} to pin; {advice}")


def _properties(definitions: Iterable[str]) -> dict[str, str]:
    properties = {}
    for definition in definitions:
        name, equals, value = definition.partition("=")
        if not name or not equals:
            raise PinError(f"write -Dname=value, not {'-D' + definition!r}")
        if not _PIN.fullmatch(name):
            raise PinError(f"unknown property {name!r}; a pin is -D{_respelt(name)}=N")
        properties[name] = value
    return properties


def _respelt(name: str) -> str:
    words = re.split(r"[_.]", name.lower())
    family = [word for word in words if not _nearest(word, [*_PREFIXES, "version"])]
    return _property_of(".".join(family) if 0 < len(family) < len(words) else "FAMILY")


def _pin(text: str, source: str) -> Pin:
    try:
        return Pin(int(text), source)
    except ValueError:
        raise PinError(f"{source} must be a version number, not {text!r}") from None
