"""Asks RabbitMQ's management plugin what there is to move."""

import base64
import fnmatch
import http.client
import json
import math
import urllib.parse
from collections.abc import Sequence
from typing import Any, Final

import attrs

from parleymq.stacks.kit.urls import Url, UrlError, host_and_port
from parleymq.stacks.model.errors import AccessRefused, ConnectionLost, NotFound, ProtocolError

_TIMEOUT_SECONDS: Final = 60
_UNSEEN_STAY_MS: Final = 10_000
"""RabbitMQ's figures may miss a shorter stay in a queue, so such a queue needs a shovel."""


@attrs.frozen
class Survey:
    queues: list[str]
    skipped: dict[str, str] = attrs.field(factory=dict)
    """Why each of the other matching queues stays."""
    definitions: dict[str, list[Any]] = attrs.field(factory=dict)
    expiring: list[str] = attrs.field(factory=list)
    """Delay queues. They get no shovel, since each message's time would start again here."""


class Management:
    def __init__(self, source: Url, url: str | None) -> None:
        """It logs in as the source's user, and follows no proxy or redirect with that password."""
        scheme, port = ("https", 15671) if source.tls else ("http", 15672)
        usual = f"{scheme}://{host_and_port((source.hosts[0][0], port))}"
        self._url = urllib.parse.urlsplit(url or usual)
        if self._url.scheme not in ("http", "https") or "@" in self._url.netloc:
            raise UrlError("the management URL must be http[s]://HOST:PORT, with no user")
        self._source = source

    def survey(self, patterns: Sequence[str], let_expire: Sequence[str]) -> Survey:
        """The queues that match, with the exchanges, bindings and policies that they rely on."""
        queues, skipped = {}, {}
        for queue in self._get("queues", "disable_stats=true"):
            name = queue["name"]
            if _matches(name, patterns):
                if reason := _why_it_stays(queue):
                    skipped[name] = reason
                else:
                    queues[name] = queue
        found = self._get("definitions")
        fields = ("name", "durable", "auto_delete", "arguments")
        definitions = {
            "policies": found.get("policies", []),
            "exchanges": found.get("exchanges", []),
            "queues": [{key: queue[key] for key in fields} for queue in queues.values()],
            "bindings": [
                binding
                for binding in found.get("bindings", [])
                if binding["destination_type"] != "queue" or binding["destination"] in queues
            ],
        }
        for items in definitions.values():
            for item in items:
                item.pop("vhost", None)
        expiring = {
            name
            for name, queue in queues.items()
            if _matches(name, let_expire)
            and queue["arguments"].get("x-message-ttl", math.inf) > _UNSEEN_STAY_MS
        }
        return Survey(sorted(queues.keys() - expiring), skipped, definitions, sorted(expiring))

    def depths(self) -> dict[str, int]:
        """With what consumers hold unacknowledged. RabbitMQ's figures are a few seconds old."""
        rows = self._get("queues", "disable_stats=true&enable_queue_totals=true")
        return {row["name"]: row.get("messages") or 0 for row in rows}

    def _get(self, kind: str, query: str = "") -> Any:
        source, url = self._source, self._url
        path = f"{url.path.rstrip('/')}/api/{kind}/{urllib.parse.quote(source.vhost, safe='')}"
        login = base64.b64encode(f"{source.user}:{source.password}".encode()).decode()
        try:
            connection = self._connect()
            try:
                connection.request(
                    "GET", f"{path}?{query}", None, {"Authorization": f"Basic {login}"}
                )
                response = connection.getresponse()
                body = response.read()
            finally:
                connection.close()
        except (OSError, http.client.HTTPException) as error:
            raise ConnectionLost(
                f"cannot reach RabbitMQ's management plugin at {url.geturl()}: {error};"
                " give its address with --management-url, or name the queues with --queue"
            ) from error
        if response.status in (401, 403):
            raise AccessRefused(
                f"RabbitMQ does not let user {source.user!r} read its {kind}; check the password,"
                " and that the user is an administrator there, or name the queues with --queue"
            )
        if response.status == 404:
            raise NotFound(
                f"RabbitMQ has no vhost {source.vhost!r}, or {url.geturl()} is not its management"
                " plugin"
            )
        if response.status != 200:
            raise NotFound(f"{url.geturl()} answers {path} with the status {response.status}")
        try:
            return json.loads(body)
        except ValueError:
            raise ProtocolError(f"{url.geturl()} does not answer in JSON") from None

    def _connect(self) -> http.client.HTTPConnection:
        if self._url.scheme == "http":
            return http.client.HTTPConnection(self._url.netloc, timeout=_TIMEOUT_SECONDS)
        tls = attrs.evolve(self._source, tls=True).tls_context()
        return http.client.HTTPSConnection(self._url.netloc, timeout=_TIMEOUT_SECONDS, context=tls)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == each or fnmatch.fnmatchcase(name, each) for each in patterns)


def _why_it_stays(queue: dict[str, Any]) -> str:
    if queue.get("exclusive") or queue["auto_delete"] or queue["name"].startswith("amq."):
        return "it ends with its client"
    return "it is a stream" if queue.get("type") == "stream" else ""
