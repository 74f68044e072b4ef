"""Checks the options of `connect` and `consumer`, for both clients."""

from typing import Any, Final, Literal, TypedDict, get_args

import attrs

from parleymq.negotiation import Pins, Registry
from parleymq.plugins import checked_pins, family_registry
from parleymq.stacks.kit.table import Feature
from parleymq.stacks.kit.urls import Token, Url
from parleymq.stacks.smqp.engine import features
from parleymq.stacks.smqp.engine.features import FAMILY, ClientStack

from .outgoing import truth
from .steps import text

Acknowledge = Literal["client", "auto", "none"]

_NEEDS: Final = {
    "selector": features.SELECTORS,
    "no_local": features.SELECTORS,
    "durable": features.DURABLE_SUBSCRIPTIONS,
    "shared": features.SHARED_SUBSCRIPTIONS,
    "no_ack": features.NO_ACKNOWLEDGEMENT,
    "browse": features.BROWSING,
}


@attrs.frozen
class ConnectOptions:
    url: Url
    installed: list[ClientStack]
    offered: list[ClientStack]
    timeout: float
    reconnect: bool | float
    """How many seconds to try reconnecting. True means the router's reconnect window."""


def connect_options(
    url: str | Url | None,
    version: int | None,
    timeout: float,
    reconnect: bool | float,
    pins: Pins | None,
    registry: Registry | None,
    token: Token | None = None,
) -> ConnectOptions:
    if not timeout > 0 or not reconnect >= 0:
        raise ValueError("timeout, and reconnect if it is a number, must be positive")
    parsed = (url if isinstance(url, Url) else Url.parse(url)).for_login(token)
    installed = (registry or family_registry(FAMILY)).stacks(FAMILY, ClientStack)
    pinned = parsed.version if version is None else version
    offered = checked_pins(pins).offered(FAMILY, installed, pinned)
    return ConnectOptions(parsed, installed, offered, timeout, reconnect)


class ConsumeOptions(TypedDict, total=False):
    selector: str | None
    """Deliver only the messages that match this JMS selector."""
    durable: str | None
    """The name of a subscription that keeps a topic's messages while nobody consumes."""
    shared: str | bool | None
    """The name of a subscription that several consumers compete for; or True, with `durable`."""
    no_local: bool
    """Leave out the messages that this connection publishes to the topic."""
    acknowledge: Acknowledge | None
    """The acknowledgement mode. By default, the session's."""
    prefetch: int | None
    """How many messages are fetched ahead. By default, this adapts to the application's pace."""


@attrs.frozen
class CheckedConsumeOptions:
    """Checked options: the fields of `open_consumer`, and what the client does itself."""

    fields: dict[str, Any]
    acknowledge: str
    prefetch: int

    def needs(self) -> list[Feature]:
        return [feature for name, feature in _NEEDS.items() if self.fields[name]]


def check_consume_options(
    destination: Any, options: ConsumeOptions, mode: str, transacted: bool, browse: bool
) -> CheckedConsumeOptions:
    known = ConsumeOptions.__annotations__
    if unknown := options.keys() - known.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; there are {', '.join(sorted(known))}")
    prefetch = options.get("prefetch")
    if prefetch is not None and (not isinstance(prefetch, int) or not 0 < prefetch < 2**31):
        raise ValueError(f"prefetch must be at least 1, and a whole number, not {prefetch!r}")
    mode = check_mode(options.get("acknowledge") or mode, transacted)
    durable, shared = _name(options.get("durable"), "durable"), options.get("shared")
    if shared is True and not durable:
        raise ValueError("give the subscription a name: shared=NAME, or durable=NAME, shared=True")
    shared = durable if shared is True else _name(shared, "shared")
    if durable and shared not in ("", durable):
        raise ValueError(f"a subscription has one name, not both {durable!r} and {shared!r}")
    fields = {
        "destination": text(destination, "the destination"),
        "selector": text(options.get("selector") or "", "selector").strip(),
        "durable": durable,
        "shared": shared,
        "no_local": truth(options.get("no_local"), "no_local", False),
        "no_ack": mode == "none" and not browse,
        "browse": browse,
    }
    return CheckedConsumeOptions(fields, mode, prefetch or 0)


def check_mode(acknowledge: str, transacted: bool) -> str:
    if acknowledge not in get_args(Acknowledge):
        raise ValueError(f"acknowledge must be 'client', 'auto' or 'none', not {acknowledge!r}")
    if transacted and acknowledge != "client":
        raise ValueError("a transacted session acknowledges with its commit, and takes no mode")
    return acknowledge


def _name(value: Any, what: str) -> str:
    if value == "":
        raise ValueError(f"{what} must not be an empty name")
    return "" if value is None or value is False else text(value, what)
