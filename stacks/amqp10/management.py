"""The requests that RabbitMQ's AMQP 1.0 clients make to declare queues, exchanges and bindings."""

import hashlib
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import ParleyError, PreconditionFailed, Unsupported
from parleymq.stacks.model.formats.amqp10 import values
from parleymq.stacks.model.formats.amqp10.writer import encode
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange, DeclareQueue, QueueStatus

from .addresses import segments_of
from .arguments import from_amqp, to_amqp
from .http_messages import ERRORS, TOKENS_PATH, HttpMessage
from .targets import queue_exists

_STATUS: Final = {kind: int(status) for status, kind in ERRORS.items()}
_QUEUE_FIELDS: Final = {"durable": bool, "exclusive": bool, "auto_delete": bool, "arguments": dict}
_EXCHANGE_FIELDS: Final = {
    "type": str,
    "durable": bool,
    "auto_delete": bool,
    "internal": bool,
    "arguments": dict,
}
_BINDING_FIELDS: Final = {
    "source": str,
    "destination_queue": str,
    "destination_exchange": str,
    "binding_key": str,
    "arguments": dict,
}


class BadRequest(ParleyError):
    pass


@attrs.frozen
class ManagementNode:
    """Carries out one connection's requests to the `/management` node."""

    client: Client
    router: str
    renew: Callable[[bytes, Callable[[], None]], None]
    """It takes the connection's new token, and calls back unless that ends the connection."""

    def respond(self, request: HttpMessage, done: Callable[[HttpMessage], None]) -> None:
        if (request.subject, request.path) == ("PUT", TOKENS_PATH):
            token = request.body if isinstance(request.body, bytes) else str(request.body).encode()
            self.renew(token, lambda: done(HttpMessage(id=request.id, subject="204")))
            return
        try:
            status, body = self._execute(request)
        except ParleyError as error:
            status, body = _STATUS.get(type(error), 400), str(error)
        done(HttpMessage(id=request.id, subject=str(status), body=body))

    def _execute(self, request: HttpMessage) -> tuple[int, Any]:
        client = self.client
        path, _, query = request.path.partition("?")
        if query and (request.subject, path) != ("GET", "/bindings"):
            raise BadRequest(f"{request.subject} {path} takes no query")
        if request.body and request.subject in ("GET", "DELETE"):
            raise BadRequest(f"{request.subject} takes no body")
        match request.subject, *segments_of(path):
            case "GET", "queues", name:
                return 200, self._describe(client.inspect_queue(name))
            case ("PUT", "queues", name):
                return self._declare_queue(name, request.body)
            case ("POST" | "PUT", "queues"):
                return self._declare_queue("", request.body)
            case "DELETE", "queues", name:
                return 200, {"message_count": values.ULong(client.delete_queue(name))}
            case "DELETE", "queues", name, "messages":
                return 200, {"message_count": values.ULong(client.purge_queue(name))}
            case "PUT", "exchanges", name:
                given = _fields(request.body, _EXCHANGE_FIELDS)
                client.declare_exchange(DeclareExchange(name=name, **given))
            case "DELETE", "exchanges", name:
                client.delete_exchange(name)
            case "POST", "bindings":
                client.bind(_binding(_fields(request.body, _BINDING_FIELDS)))
            case "GET", "bindings":
                found = self._bindings(urllib.parse.parse_qsl(query, keep_blank_values=True))
                return 200, [_describe_binding(binding) for binding in found]
            case "DELETE", "bindings", _:
                self._unbind(path.rpartition("/")[2])
            case _:
                raise Unsupported(f"there is no request {request.subject} {request.path}")
        return 204, None

    def _declare_queue(self, name: str, body: Any) -> tuple[int, Any]:
        command = DeclareQueue(name=name, **_fields(body, _QUEUE_FIELDS))
        status = 200 if queue_exists(self.client, name) else 201
        return status, self._describe(self.client.declare_queue(command))

    def _describe(self, status: QueueStatus) -> dict[str, Any]:
        declared = status.declaration or DeclareQueue()
        return {
            "name": status.name,
            "vhost": self.client.vhost,
            "durable": declared.durable,
            "auto_delete": declared.auto_delete,
            "exclusive": declared.exclusive,
            "type": declared.arguments.get("x-queue-type", "classic"),
            "arguments": to_amqp(declared.arguments),
            "leader": self.router,
            "replicas": values.Array(str, [self.router]),
            "message_count": values.ULong(status.messages),
            "consumer_count": values.UInt(status.consumers),
        }

    def _bindings(self, query: list[tuple[str, str]]) -> list[Bind]:
        asked = dict(query)
        if not {"src", "key"} <= asked.keys() or ("dstq" in asked) == ("dste" in asked):
            raise BadRequest("a binding is named by src, key, and either dstq or dste")
        wanted = (asked.get("dstq", asked.get("dste")), "dste" in asked, asked["key"])
        bindings = self.client.bindings(asked["src"])
        return [b for b in bindings if (b.destination, b.to_exchange, b.key) == wanted]

    def _unbind(self, segment: str) -> None:
        parts = [part.partition("=") for part in segment.split(";")]
        query = [(key, urllib.parse.unquote(value)) for key, _, value in parts]
        for binding in self._bindings(query):
            if _digest(binding.arguments) == dict(query).get("args", ""):
                self.client.unbind(binding)


def _fields(body: Any, kinds: Mapping[str, type]) -> dict[str, Any]:
    try:
        given = from_amqp({} if body is None else body)
    except PreconditionFailed as error:
        raise BadRequest(str(error)) from error
    for name, value in given.items():
        if name not in kinds:
            raise BadRequest(f"the field {name!r} is unknown; there are {', '.join(kinds)}")
        if value is not None and not isinstance(value, kinds[name]):
            raise BadRequest(f"the field {name!r} must be of type {kinds[name].__name__}")
    return {name: value for name, value in given.items() if value is not None}


def _binding(given: dict[str, Any]) -> Bind:
    to_exchange = "destination_exchange" in given
    if "source" not in given or to_exchange == ("destination_queue" in given):
        raise BadRequest("a binding needs a source, and destination_queue or destination_exchange")
    return Bind(
        source=given["source"],
        destination=given["destination_exchange" if to_exchange else "destination_queue"],
        to_exchange=to_exchange,
        key=given.get("binding_key", ""),
        arguments=given.get("arguments", {}),
    )


def _describe_binding(binding: Bind) -> dict[str, Any]:
    names = {
        "src": binding.source,
        "dste" if binding.to_exchange else "dstq": binding.destination,
        "key": binding.key,
        "args": _digest(binding.arguments),
    }
    quoted = [f"{key}={urllib.parse.quote(value, safe='')}" for key, value in names.items()]
    return {
        "source": binding.source,
        "destination_exchange" if binding.to_exchange else "destination_queue": binding.destination,
        "binding_key": binding.key,
        "arguments": to_amqp(binding.arguments),
        "location": "/bindings/" + ";".join(quoted),
    }


def _digest(arguments: Mapping[str, Any]) -> str:
    if not arguments:
        return ""
    return hashlib.sha256(encode(to_amqp(dict(sorted(arguments.items()))))).hexdigest()[:16]
