"""Asks RabbitMQ's management plugin what there is to move."""

import base64
import fnmatch
import functools
import http.client
import json
import re
import urllib.parse
from collections.abc import Sequence
from typing import Any, Final

import attrs

from parleymq.stacks.kit.urls import Url, UrlError, host_and_port
from parleymq.stacks.model.errors import AccessRefused, ConnectionLost, NotFound, ProtocolError

from .inventory import NO_TTL, Inventory, SourceQueue, Tracking
from .stream_source import StreamSource

_TIMEOUT_SECONDS: Final = 60
_SHORT_TTL_MS: Final = 10_000
"""RabbitMQ's metrics may miss messages that live less long, so their queue needs a shovel."""
_CHANNEL_WRITER: Final = re.compile(r"<\d+\.\d+\.\d+>_.*")
"""RabbitMQ keeps a sequence for each AMQP channel that has published to a stream."""


class ManagementApi:
    def __init__(
        self,
        source: Url,
        url: str | None,
        patterns: Sequence[str],
        let_expire: Sequence[str],
        stream_port: int | None = None,
    ) -> None:
        """Requests use the source's login, so they follow no proxy and no redirect."""
        scheme, port = ("https", 15671) if source.tls else ("http", 15672)
        usual = f"{scheme}://{host_and_port((source.hosts[0][0], port))}"
        self._url = urllib.parse.urlsplit(url or usual)
        if self._url.scheme not in ("http", "https") or "@" in self._url.netloc:
            raise UrlError("the management URL must be http[s]://HOST:PORT, with no user")
        self.streams = StreamSource(source, stream_port)
        self._source = source
        self._patterns = patterns
        self._let_expire = let_expire

    def inventory(self) -> Inventory:
        """List the matching queues, with the exchanges, bindings and policies that they use."""
        rows, found = self._rows(), self._get("definitions")
        fields = ("name", "type", "durable", "auto_delete", "arguments")
        definitions = {kind: found.get(kind, []) for kind in ("policies", "exchanges", "bindings")}
        definitions["queues"] = [{key: row[key] for key in fields if key in row} for row in rows]
        for items in definitions.values():
            for item in items:
                item.pop("vhost", None)
        policies = {policy["name"]: policy["definition"] for policy in definitions["policies"]}
        ttls_ms = {row["name"]: _ttl_ms(row, policies.get(row.get("policy"), {})) for row in rows}
        return Inventory(
            queues=self._queues(rows),
            definitions=definitions,
            default_queue_type=self._get("vhosts").get("default_queue_type") or "",
            ttls_ms=ttls_ms,
            expiring=frozenset(
                name
                for name, ttl_ms in ttls_ms.items()
                if _matches(name, self._let_expire) and not NO_TTL < ttl_ms <= _SHORT_TTL_MS
            ),
            not_copied=[f"{it['component']} {it['name']}" for it in found.get("parameters", [])],
        )

    def queues(self) -> dict[str, SourceQueue]:
        return self._queues(self._rows())

    def tracking(self, stream: str) -> Tracking:
        found = self._get("stream", within=f"/{urllib.parse.quote(stream, safe='')}/tracking")
        writers = found["writers"].items()
        sequences = {name: at for name, at in writers if not _CHANNEL_WRITER.fullmatch(name)}
        return Tracking(found["offsets"], sequences)

    @functools.cached_property
    def _tells_tracking(self) -> bool:
        try:
            self._get("stream/consumers")
        except NotFound:
            return False
        return True

    def _queues(self, rows: list[dict[str, Any]]) -> dict[str, SourceQueue]:
        return {row["name"]: self._queue(row) for row in rows}

    def _queue(self, row: dict[str, Any]) -> SourceQueue:
        is_stream, why_it_stays = row.get("type") == "stream", ""
        if row.get("exclusive") or row["auto_delete"] or row["name"].startswith("amq."):
            why_it_stays = "it ends with its client"
        elif is_stream and not self._tells_tracking:
            why_it_stays = "it is a stream; enable RabbitMQ's plugin rabbitmq_stream_management"
        return SourceQueue(row.get("messages") or 0, why_it_stays, row["durable"], is_stream)

    def _rows(self) -> list[dict[str, Any]]:
        rows = self._get("queues", "disable_stats=true&enable_queue_totals=true")
        return [row for row in rows if _matches(row["name"], self._patterns)]

    def _get(self, kind: str, query: str = "", within: str = "") -> Any:
        source, url = self._source, self._url
        path = f"{url.path.rstrip('/')}/api/{kind}/{urllib.parse.quote(source.vhost, safe='')}"
        path += within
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


def _ttl_ms(queue: dict[str, Any], policy: dict[str, Any]) -> int:
    given = (queue["arguments"].get("x-message-ttl"), policy.get("message-ttl"))
    return min((ttl_ms for ttl_ms in given if isinstance(ttl_ms, int)), default=NO_TTL)
