"""What some clients expect beyond the specification. Their open tells which client they are."""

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
    """The product and version properties of the router's open."""
    settles_what_it_saw: bool
    """Whether the client settles all that its application has seen before it closes a link."""
    expects_origins: bool
    """Whether the client reads `x-exchange` and `x-routing-key` from every delivery."""
    may_hear_refusal: bool
    """Whether a refused open is answered with a close, which RabbitMQ never does.

    Its Python client, which works only if the product is RabbitMQ, would dial again for ever.
    """


def dialect_of(open_frame: Composite, limits: ConnectionLimits) -> Dialect:
    properties = open_frame["properties"] or {}
    is_rabbitmq_client = properties.get("product") == _RABBITMQ or _is_rabbitmq_dotnet_client(
        open_frame
    )
    about = {"product": limits.product, "version": limits.product_version}
    if is_rabbitmq_client and limits.product_version == VERSION:
        about |= {"version": _RABBITMQ_LEVEL, "parleymq-version": VERSION}
    return Dialect(
        about=about,
        settles_what_it_saw=properties.get("product") == "QpidJMS",
        expects_origins=is_rabbitmq_client or limits.product == _RABBITMQ,
        may_hear_refusal=bool(properties) or limits.product != _RABBITMQ,
    )


def _is_rabbitmq_dotnet_client(open_frame: Composite) -> bool:
    """Recognize RabbitMQ's .NET client, whose only property repeats its container id."""
    named = open_frame["properties"] == {"connection_name": open_frame["container_id"]}
    return bool(named and (open_frame["hostname"] or "").startswith(VHOST_PREFIX))
