"""What some clients expect beyond the specification, as told by their open."""

from typing import Final

import attrs

from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.model.ports.commands import ConnectionLimits

from .addresses import VHOST_PREFIX
from .performatives import Composite

_RABBITMQ: Final = "RabbitMQ"
_RABBITMQ_LEVEL: Final = "4.2.0"
"""RabbitMQ's clients take `version` for a level of features, and refuse one below 4."""


@attrs.frozen(kw_only=True)
class Dialect:
    about: dict[str, str]
    """How the router introduces itself."""
    settles_what_it_saw: bool
    """Before it closes a link, it settles every message that its application has seen."""
    expects_origins: bool
    """It reads `x-exchange` and `x-routing-key` from every delivery."""


def dialect_of(opening: Composite, limits: ConnectionLimits) -> Dialect:
    properties = opening["properties"] or {}
    is_rabbitmqs = properties.get("product") == _RABBITMQ or _is_rabbitmqs_dotnet(opening)
    about = {"product": limits.product, "version": limits.product_version}
    if is_rabbitmqs and limits.product_version == VERSION:
        about |= {"version": _RABBITMQ_LEVEL, "parleymq-version": VERSION}
    return Dialect(
        about=about,
        settles_what_it_saw=properties.get("product") == "QpidJMS",
        expects_origins=is_rabbitmqs or limits.product == _RABBITMQ,
    )


def _is_rabbitmqs_dotnet(opening: Composite) -> bool:
    """It names no product, but its one property repeats its container id."""
    named = opening["properties"] == {"connection_name": opening["container_id"]}
    return bool(named and (opening["hostname"] or "").startswith(VHOST_PREFIX))
