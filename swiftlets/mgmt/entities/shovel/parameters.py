"""Shovels as the runtime parameters of RabbitMQ's HTTP API and definitions files."""

import json
import math
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any, Final

from parleymq.stacks.kit.urls import DEFAULT_PORT
from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.swiftlets.broker.names import DEFAULT_EXCHANGE_NAME
from parleymq.swiftlets.mgmt.values import HIDDEN, without_passwords
from parleymq.swiftlets.shovel.definition import MAX_PREFETCH, Definition
from parleymq.swiftlets.shovel.urls import options_of, split_urls

COMPONENT: Final = "shovel"

_FIELDS: Final = {
    "src-protocol": "source_protocol",
    "src-queue": "source_queue",
    "src-address": "source_address",
    "src-exchange": "source_exchange",
    "src-exchange-key": "source_key",
    "src-queue-args": "source_queue_arguments",
    "src-consumer-args": "consumer_arguments",
    "src-consumer-name": "consumer_name",
    "src-delete-after-duration": "delete_after_seconds",
    "src-predeclared": "source_predeclared",
    "src-prefetch-count": "prefetch",
    "dest-protocol": "destination_protocol",
    "dest-queue": "destination_queue",
    "dest-address": "destination_address",
    "dest-exchange": "destination_exchange",
    "dest-exchange-key": "destination_key",
    "dest-queue-args": "destination_queue_arguments",
    "dest-predeclared": "destination_predeclared",
    "dest-add-forward-headers": "forward_headers",
    "dest-add-timestamp-header": "timestamp_header",
    "dest-publish-properties": "publish_properties",
    "dest-properties": "amqp10_properties",
    "dest-application-properties": "application_properties",
    "dest-message-annotations": "message_annotations",
    # RabbitMQ has none of these.
    "keep-routing": "keep_routing",
    "trust-user-id": "trust_user_id",
    "lossless": "lossless",
    "source-ttl-ms": "source_ttl_ms",
    "paused": "paused",
}
_OLD_NAMES: Final = {
    "prefetch-count": "src-prefetch-count",
    "delete-after": "src-delete-after",
    "delete-after-duration": "src-delete-after-duration",
    "add-forward-headers": "dest-add-forward-headers",
    "add-timestamp-header": "dest-add-timestamp-header",
    "publish-properties": "dest-publish-properties",
}
_ENDS: Final = {"src-uri": "source", "dest-uri": "destination"}
_LOCAL_PROTOCOLS: Final = ("", "amqp091", "amqp10", "local")
_ACK_MODES: Final = ("on-confirm", "on-publish", "no-ack")
"""Each promises less than the one before it, so waiting for confirms keeps all three promises."""
_WITHOUT_HOST: Final = r"(?i)amqp://(?:([^/?:@]*)(?::[^/?]*)?@)?(?:/([^/?]*))?(?:\?.*)?"
_LOGIN: Final = r"(?i)amqps?://[^/?]*"
_EMPTY_HOST: Final = r"(?i)amqps?://([^/?]*@)?([/?].*)?"
_TLS_WITHOUT_PORT: Final = r"(?i)^(amqps://(?:[^/?]*@)?(?:[^/?:@]+|\[[^\]]*\]))(?=[/?]|$)"
_RABBITMQS_TLS_PORT: Final = 5671


def definition_of(name: str, vhost: str, parameter: Mapping[str, Any]) -> Definition:
    default = Definition(name=name)
    parameter = {key: value for key, value in parameter.items() if value is not None}
    given = {_OLD_NAMES[key]: value for key, value in parameter.items() if key in _OLD_NAMES}
    given |= {key: value for key, value in parameter.items() if key not in _OLD_NAMES}
    values: dict[str, Any] = {}
    for key, field in _FIELDS.items():
        if key in given:
            kind, value = type(getattr(default, field)), given.pop(key)
            values[field] = {} if kind is dict and value == [] else value
            if type(values[field]) is not kind:
                raise PreconditionFailed(f"{key!r} has the wrong type")
    for key, end in _ENDS.items():
        values |= _end(end, given.pop(key, ""), values.get(f"{end}_protocol", ""), vhost)
    values |= _timing(given) | _routing(values)
    if given.pop("ack-mode", _ACK_MODES[0]) not in _ACK_MODES:
        raise PreconditionFailed(f"ack-mode must be one of {', '.join(_ACK_MODES)}")
    for key in given:
        raise Unsupported(f"the shovel's {key!r} is not supported")
    if values.get("prefetch") == 0:
        values["prefetch"] = MAX_PREFETCH
    values["declare_source"] = not values.get("lossless")
    return Definition(name=name, vhost=vhost, parameter=json.dumps(_hidden(parameter)), **values)


def with_known_passwords(parameter: Mapping[str, Any], present: Definition) -> dict[str, Any]:
    """Tools send back what they were shown. A password is kept only for its own user and host."""
    logins = (re.match(_LOGIN, url) for url in present.urls())
    known = {without_passwords(login[0]): login[0] for login in logins if login}

    def restore(uri: Any) -> Any:
        if isinstance(uri, str) and (login := re.match(_LOGIN, uri)):
            shown = re.sub(_TLS_WITHOUT_PORT, rf"\1:{_RABBITMQS_TLS_PORT}", login[0])
            return known[shown] + uri[login.end() :] if shown in known else uri
        return list(map(restore, uri)) if isinstance(uri, list) else uri

    return {key: restore(value) if key in _ENDS else value for key, value in parameter.items()}


def _end(end: str, uris: Any, protocol: str, vhost: str) -> dict[str, Any]:
    uris = uris if isinstance(uris, list) else [uris]
    if not uris or not all(isinstance(uri, str) for uri in uris):
        raise PreconditionFailed(f"the shovel's {end} needs a URI, or a list of them")
    uris = [uri.strip() for uri in uris]
    if any(f":{HIDDEN}@" in uri for uri in uris):
        raise Unsupported(f"the password of the shovel's {end} is hidden; write it in the URI")
    # An end in this router ignores its URI's options, which are shown as they were written.
    if any(name == "password" for uri in uris for name, _ in options_of(uri)):
        raise Unsupported(f"the key of the shovel's {end} can have no password")
    if protocol == "local":
        uris = [re.sub(r"(?i)^amqps?://([^/?]*@)?[^/?]*", r"amqp://\1", uris[0])]
    if local := re.fullmatch(_WITHOUT_HOST, uris[0]):
        if protocol not in _LOCAL_PROTOCOLS:
            key = "src-protocol" if end == "source" else "dest-protocol"
            raise PreconditionFailed(f"{key} must be one of {', '.join(_LOCAL_PROTOCOLS[1:])}")
        user, named = urllib.parse.unquote(local[1] or ""), urllib.parse.unquote(local[2] or "/")
        place = {"url": "", "protocol": "", "vhost": "" if named == vhost else named, "user": user}
        return {f"{end}_{name}": value for name, value in place.items()}
    if any(re.fullmatch(_EMPTY_HOST, uri) for uri in uris):
        raise Unsupported(f"a URI of the shovel's {end} has no host, and is not its first amqp://")
    ported = (re.sub(_TLS_WITHOUT_PORT, rf"\1:{_RABBITMQS_TLS_PORT}", uri) for uri in uris)
    return {f"{end}_url": " ".join(ported)}


def _timing(given: dict[str, Any]) -> dict[str, Any]:
    """Take out of the parameter when the shovel ends, and when it tries again."""
    after = str(given.pop("src-delete-after", "never"))
    values: dict[str, Any] = {"delete_after": "" if after == "never" else after}
    if "reconnect-delay" in given:
        if type(seconds := given.pop("reconnect-delay")) not in (int, float):
            raise PreconditionFailed("'reconnect-delay' has the wrong type")
        values["retry_ms"] = math.ceil(1000 * seconds) if 0 <= seconds < 2**30 else -1
    return values


def _routing(values: Mapping[str, Any]) -> dict[str, Any]:
    """RabbitMQ tells an empty exchange or key from one that is not given."""
    if values.get("destination_queue") or values.get("destination_address"):
        return {}
    empty_key = {"empty_key": values.get("destination_key") == ""}
    if "destination_exchange" not in values:
        return empty_key | {"keep_exchange": True}
    return empty_key | {
        "destination_exchange": values["destination_exchange"] or DEFAULT_EXCHANGE_NAME
    }


def _hidden(parameter: Mapping[str, Any]) -> dict[str, Any]:
    def hide(uris: Any) -> Any:
        return without_passwords(uris) if isinstance(uris, str) else list(map(hide, uris))

    return {key: hide(value) if key in _ENDS else value for key, value in parameter.items()}


def parameter_of(definition: Definition) -> dict[str, Any]:
    """Convert a shovel to RabbitMQ's parameter, with the passwords in its URLs hidden."""
    return {
        "value": _as_given(definition) or _value_of(definition),
        "vhost": definition.vhost,
        "component": COMPONENT,
        "name": definition.name,
    }


def _as_given(definition: Definition) -> dict[str, Any] | None:
    """Return the value that defined the shovel, unless another tool has changed it since."""
    if not definition.parameter:
        return None
    value: dict[str, Any] = json.loads(definition.parameter)
    # The hidden passwords make no difference to what is compared.
    usable = json.loads(definition.parameter.replace(f":{HIDDEN}@", ":@"))
    defined = definition_of(definition.name, definition.vhost, usable)
    return value if _value_of(defined) == _value_of(definition) else None


def _value_of(d: Definition) -> dict[str, Any]:
    value = {key: given for key, field in _FIELDS.items() if (given := getattr(d, field))}
    for key, end in _ENDS.items():
        urls = [url for url in split_urls(getattr(d, f"{end}_url")) if url]
        uris = [re.sub(_TLS_WITHOUT_PORT, rf"\1:{DEFAULT_PORT}", url) for url in urls]
        value[key] = uris if len(uris) > 1 else uris[0] if uris else _local(d, end)
    if d.destination_exchange == DEFAULT_EXCHANGE_NAME:
        value["dest-exchange"] = ""
    if d.empty_key:
        value["dest-exchange-key"] = ""
    if after := d.delete_after:
        value["src-delete-after"] = int(after) if after.isdigit() else after
    if d.retry_ms != Definition(name="").retry_ms:
        value["reconnect-delay"] = -(-d.retry_ms // 1000)
    return _hidden(value)


def _local(definition: Definition, end: str) -> str:
    user, vhost = getattr(definition, f"{end}_user"), getattr(definition, f"{end}_vhost")
    login = f"{urllib.parse.quote(user, safe='')}@" if user else ""
    return f"amqp://{login}/{urllib.parse.quote(vhost or definition.vhost, safe='')}"
