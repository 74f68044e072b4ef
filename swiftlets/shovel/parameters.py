"""Shovels as the runtime parameters of RabbitMQ's HTTP API and definitions files."""

import re
import urllib.parse
from collections.abc import Mapping
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.swiftlets.mgmt.values import HIDDEN, without_passwords

from .definition import Definition

COMPONENT: Final = "shovel"

_FIELDS: Final = {
    "src-uri": "source_url",
    "src-protocol": "source_protocol",
    "src-queue": "source_queue",
    "src-address": "source_address",
    "src-prefetch-count": "prefetch",
    "dest-uri": "destination_url",
    "dest-protocol": "destination_protocol",
    "dest-queue": "destination_queue",
    "dest-address": "destination_address",
    "dest-exchange": "destination_exchange",
    "dest-exchange-key": "destination_key",
    # RabbitMQ has none of these.
    "keep-routing": "keep_routing",
    "trust-user-id": "trust_user_id",
    "paused": "paused",
}
_ALWAYS: Final = {
    "ack-mode": "on-confirm",
    "delete-after": "never",
    "src-delete-after": "never",
    "add-forward-headers": False,
    "dest-add-forward-headers": False,
    "dest-add-timestamp-header": False,
}
"""How every shovel here works. Any other value is refused."""
_WITHOUT_HOST: Final = r"amqp://(?:/([^/?]*))?"
_IGNORED: Final = ("reconnect-delay",)


def values_of(parameter: Mapping[str, Any], vhost: str) -> dict[str, Any]:
    """The properties for `/shovels`. What the parameter leaves out gets its default."""
    default = Definition(name="")
    values = {field: getattr(default, field) for field in _FIELDS.values()}
    for key, value in parameter.items():
        if isinstance(value, list):
            raise Unsupported(f"the shovel's {key!r} cannot be a list")
        if key in _FIELDS:
            if type(value) is not type(values[_FIELDS[key]]):
                raise PreconditionFailed(f"{key!r} has the wrong type")
            values[_FIELDS[key]] = value
        elif key not in _IGNORED and (key not in _ALWAYS or _ALWAYS[key] != value):
            raise Unsupported(f"the shovel's {key!r} is not supported with this value")
    for end in ("source", "destination"):
        if f":{HIDDEN}@" in values[f"{end}_url"]:
            raise Unsupported(f"the password of the shovel's {end} is hidden; write it in the URI")
        if local := re.fullmatch(_WITHOUT_HOST, values[f"{end}_url"]):
            if urllib.parse.unquote(local[1] or "/") != vhost:
                raise Unsupported(f"a URI without a host must name the shovel's vhost {vhost!r}")
            values[f"{end}_url"] = values[f"{end}_protocol"] = ""
    return values


def parameter_of(definition: Definition) -> dict[str, Any]:
    """Its URLs have their passwords hidden."""
    value = {key: getattr(definition, field) for key, field in _FIELDS.items()}
    for key in ("src-uri", "dest-uri"):
        value[key] = without_passwords(value[key]) or _local(definition.vhost)
    return {
        "value": {key: given for key, given in value.items() if given},
        "vhost": definition.vhost,
        "component": COMPONENT,
        "name": definition.name,
    }


def _local(vhost: str) -> str:
    return f"amqp:///{urllib.parse.quote(vhost, safe='')}"
