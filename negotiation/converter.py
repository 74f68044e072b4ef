"""A converter goes between one version and the neutral model, never between two versions."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import attrs

from .errors import ConversionError

T = TypeVar("T", bound=attrs.AttrsInstance)


@attrs.frozen(kw_only=True, eq=False)
class Converter(Generic[T]):
    """The pair of functions between a neutral attrs class and one version's wire value."""

    family: str
    version: int
    model: type[T]
    to_wire: Callable[[T], Any]
    from_wire: Callable[[Any], T]
    droppable: frozenset[str] = attrs.field(default=frozenset(), converter=frozenset)
    """The model's fields that this version may lose or widen. Each needs a default."""

    def encode(self, value: T) -> Any:
        """Return the wire value, or raise if a field that is not droppable would be lost."""
        wire = self.to_wire(value)
        returned = self.from_wire(wire)
        for field in attrs.fields(self.model):
            name = field.name
            if name not in self.droppable and getattr(returned, name) != getattr(value, name):
                raise ConversionError(
                    f"{self.family} {self.version} cannot carry {name}={getattr(value, name)!r}"
                )
        return wire

    def decode(self, wire: Any) -> T:
        """Return the model's value, or raise ConversionError for a malformed wire value."""
        try:
            return self.from_wire(wire)
        except (LookupError, TypeError, ValueError) as error:
            raise ConversionError(f"not a {self.family} {self.version} value: {error}") from error

    def problems(self) -> list[str]:
        """Return what must be changed before this converter can be registered."""
        if not attrs.has(self.model):
            return ["make its model an attrs class"]
        optional = {f.name for f in attrs.fields(self.model) if f.default is not attrs.NOTHING}
        return [
            f"remove {name!r} from droppable: only a later field, with a default, may be dropped"
            for name in sorted(self.droppable - optional)
        ]
