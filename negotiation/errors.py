"""The errors of negotiation, pins, plugins and converters."""

from collections.abc import Iterable


class NegotiationError(Exception):
    """The base of every error of this package."""


class HelloError(NegotiationError):
    """The bytes are not a hello, or not an answer to one."""


class VersionRefused(NegotiationError):
    """The two sides have no version in common."""

    def __init__(self, family: str, offered: Iterable[int], served: Iterable[int]) -> None:
        self.family = family
        self.offered = tuple(offered)
        self.served = tuple(served)
        super().__init__(
            f"no common {family} version: offered {list_versions(self.offered)}, "
            f"but the other side serves {list_versions(self.served)}"
        )


class PinError(NegotiationError):
    """A pin is malformed, or names a version that is not installed."""


class PluginError(NegotiationError):
    """A plugin was refused. The text names it and says what to change."""


class ConversionError(NegotiationError):
    """A value cannot be expressed in a version without losing something that matters."""


def list_versions(versions: Iterable[int]) -> str:
    return ", ".join(map(str, versions)) or "none"
