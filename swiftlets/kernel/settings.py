"""Each setting is declared once. The file, options, variables and reference come from that."""

import typing
from collections.abc import Iterator, Mapping
from typing import Any, Final, TypeVar

import attrs

T = TypeVar("T")

VARIABLE_PREFIX: Final = "PARLEYMQ_"


class ConfigError(Exception):
    """A setting is wrong. The text names it."""


def setting(
    default: T,
    summary: str,
    *,
    flag: str = "",
    secret: bool = False,
    least: float = 0,
    most: float = 2**62,
    pattern: str = "",
) -> T:
    """Declare a field of a settings class. Its option is `--SECTION-KEY`, unless `flag` is given.

    A secret has no option, since command lines are public. `least` and `most` bound a number.
    """
    metadata = {"summary": summary, "flag": flag, "secret": secret}
    metadata_rules = {"least": least, "most": most, "pattern": pattern}
    return attrs.field(default=default, repr=not secret, metadata=metadata | metadata_rules)


@attrs.frozen
class Setting:
    """Describes one declared setting, for the code that reads or documents it."""

    section: str
    key: str
    type: Any
    default: Any
    summary: str
    flag: str
    secret: bool

    @property
    def variables(self) -> tuple[str, ...]:
        """Its environment variables: one named after its option, and PARLEYMQ_SECTION_KEY."""
        names = (self.flag, f"{self.section}_{self.key}")
        return tuple(dict.fromkeys(VARIABLE_PREFIX + n.upper().replace("-", "_") for n in names))

    @property
    def repeated(self) -> bool:
        return typing.get_origin(self.type) is tuple

    @property
    def item_type(self) -> Any:
        """The type of each item if the setting is repeated, and otherwise its own type."""
        return typing.get_args(self.type)[0] if self.repeated else self.type

    @property
    def has_tables(self) -> bool:
        """Whether it is a table or a list of tables, which no command-line option can give."""
        return self.item_type not in (str, int, float, bool)


def declared(sections: Mapping[str, type[Any]]) -> Iterator[Setting]:
    for section, settings_class in sections.items():
        for field in attrs.fields(attrs.resolve_types(settings_class)):
            about = field.metadata
            flag = about.get("flag") or f"{section}-{field.name}".replace("_", "-")
            summary, secret = about.get("summary", ""), about.get("secret", False)
            yield Setting(section, field.name, field.type, field.default, summary, flag, secret)
