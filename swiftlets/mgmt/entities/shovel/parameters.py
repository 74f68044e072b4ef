"""Shovels as the runtime parameters of RabbitMQ's HTTP API and definitions files."""

import re
import urllib.parse
from collections.abc import Mapping
from typing import Any, Final

from parleymq.stacks.kit.urls import DEFAULT_PORT
from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.swiftlets.mgmt.values import HIDDEN, without_passwords
from parleymq.swiftlets.shovel.definition import Definition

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
    "lossless": "lossless",
    "source-ttl-ms": "source_ttl_ms",
    "paused": "paused",
}
_ALWAYS: Final = {
    "ack-mode": "on-confirm",
    "delete-after": "never",
    "src-delete-after": "never",
    "add-forward-headers": False,
    "dest-add-forward-headers": False,
    "dest-add-timestamp-header": False,
    "src-predeclared": False,
    "dest-predeclared": False,
    "src-queue-args": {},
    "src-consumer-args": {},
    "dest-queue-args": {},
    "dest-publish-properties": {},
}
"""Every shovel here behaves as these values say, so any other value is refused."""
_WITHOUT_HOST: Final = r"amqp://(?:/([^/?]*))?"
_EMPTY_HOST: Final = r"(?i)\s*amqps?://([^/?]*@)?([/?].*)?"
_TLS_WITHOUT_PORT: Final = r"(?i)^(amqps://(?:[^/?]*@)?(?:[^/?:@]+|\[[^\]]*\]))(?=[/?]|$)"
_RABBITMQS_TLS_PORT: Final = 5671


def values_of(parameter: Mapping[str, Any], vhost: str) -> dict[str, Any]:
    """Convert a parameter to the properties of `/shovels`, with defaults for what it omits."""
    default = Definition(name="")
    values = {field: getattr(default, field) for field in _FIELDS.values()}
    for key, value in parameter.items():
        if value == [] and key in _ALWAYS:
            continue
        if isinstance(value, list):
            raise Unsupported(f"the shovel's {key!r} cannot be a list")
        if key in _FIELDS:
            if type(value) is not type(values[_FIELDS[key]]):
                raise PreconditionFailed(f"{key!r} has the wrong type")
            values[_FIELDS[key]] = value
        if not _is_honoured(key, value, parameter):
            raise Unsupported(f"the shovel's {key!r} is not supported with this value")
    for end in ("source", "destination"):
        if f":{HIDDEN}@" in values[f"{end}_url"]:
            raise Unsupported(f"the password of the shovel's {end} is hidden; write it in the URI")
        if local := re.fullmatch(_WITHOUT_HOST, values[f"{end}_url"]):
            if urllib.parse.unquote(local[1] or "/") != vhost:
                raise Unsupported(f"a URI without a host must name the shovel's vhost {vhost!r}")
            values[f"{end}_url"] = values[f"{end}_protocol"] = ""
        elif re.fullmatch(_EMPTY_HOST, url := values[f"{end}_url"]):
            raise Unsupported(f"the URI of the shovel's {end} has a user or options, but no host")
        else:
            values[f"{end}_url"] = re.sub(_TLS_WITHOUT_PORT, rf"\1:{_RABBITMQS_TLS_PORT}", url)
    return values


def _is_honoured(key: str, value: Any, parameter: Mapping[str, Any]) -> bool:
    if key == "reconnect-delay":
        # Any other delay only tunes RabbitMQ, but 0 ends the shovel at its first failure.
        return bool(value != 0)
    if key == "dest-exchange-key":
        # RabbitMQ would publish with the empty key, where each message would keep its own here.
        return bool(value) or not parameter.get("dest-exchange")
    return key in _FIELDS or (key in _ALWAYS and _ALWAYS[key] == value)


def parameter_of(definition: Definition) -> dict[str, Any]:
    """Convert a shovel to RabbitMQ's parameter, with the passwords in its URLs hidden."""
    value = {key: getattr(definition, field) for key, field in _FIELDS.items()}
    for key in ("src-uri", "dest-uri"):
        url = re.sub(_TLS_WITHOUT_PORT, rf"\1:{DEFAULT_PORT}", value[key])
        value[key] = without_passwords(url) or _local(definition.vhost)
    return {
        "value": {key: given for key, given in value.items() if given},
        "vhost": definition.vhost,
        "component": COMPONENT,
        "name": definition.name,
    }


def _local(vhost: str) -> str:
    return f"amqp:///{urllib.parse.quote(vhost, safe='')}"
