"""Keeps wills (section 3.1.2.5), and publishes each when it is due.

Every will is stored, so that those of the connections which a crash ends are published afterwards.
"""

import functools
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.model.destination import TOPIC_EXCHANGE
from parleymq.stacks.model.errors import AccessRefused, LimitExceeded, ParleyError
from parleymq.stacks.mqtt.engine.conversion import Template
from parleymq.stacks.mqtt.engine.requests import Will
from parleymq.stacks.mqtt.engine.topics import Topic, key_of
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.broker.permissions import WRITE, Permissions
from parleymq.swiftlets.kernel.clock import Timer
from parleymq.swiftlets.kernel.logs import limited_log

from .context import Context, digest
from .host import MqttHost

log: Final = limited_log("mqtt")

SessionKey = tuple[str, str, str]
"""A session's virtual host, user and client identifier."""

_KIND: Final = "mqtt.will"
_RETRY_MS: Final = 1000
_PUBLISH_COST: Final = 64
_OVERHEAD_BYTES: Final = 1024


@attrs.define
class _Kept:
    host: MqttHost
    will: Will
    principal: Principal | None
    """None after a restart, from when the check at its CONNECT stands."""
    delay_seconds: int
    timer: Timer | None = None


def _require_will(permissions: Permissions, will: Will) -> None:
    permissions.require(WRITE, "exchange", TOPIC_EXCHANGE)
    permissions.require_topic(WRITE, TOPIC_EXCHANGE, key_of(will.topic))


class Wills:
    def __init__(self, context: Context, is_blocked: Callable[[], bool]) -> None:
        self._context = context
        self._is_blocked = is_blocked
        self._kept: dict[SessionKey, _Kept] = {}

    def recover(self, find_host: Callable[[str], MqttHost | None]) -> None:
        """Every connection has ended, so each will is due once its delay has passed."""
        store, now_ms = self._context.store, self._context.turn.now_ms()
        for name, saved in store.all(_KIND).items():
            key = (saved["vhost"], saved["user"], saved["client_id"])
            if (host := find_host(key[0])) is None:
                store.delete(_KIND, name)
                continue
            will = Will(**saved["will"] | {"properties": dict(saved["will"]["properties"])})
            self._add(key, _Kept(host, will, None, saved["delay_seconds"]))
            delay_ms = saved["delay_seconds"] * 1000
            if saved["due_at_ms"]:
                delay_ms = min(delay_ms, saved["due_at_ms"] - now_ms)
            # The other Swiftlets must have started, so that the will reaches other routers too.
            self._plan(key, max(_RETRY_MS, delay_ms))

    def check(self, permissions: Permissions, will: Will) -> None:
        """Refuse a will that its client may not publish, or for which there is no memory."""
        _require_will(permissions, will)
        self._context.require_memory("so large a will", _size(will), True)

    def keep(
        self, key: SessionKey, host: MqttHost, will: Will, principal: Principal, expiry_seconds: int
    ) -> None:
        self._add(key, _Kept(host, will, principal, min(will.delay_seconds, expiry_seconds)))
        self._save(key, 0)

    def discard(self, key: SessionKey) -> None:
        if (kept := self._kept.pop(key, None)) is not None:
            self._context.store.delete(_KIND, digest(*key))
            self._context.memory.connections.remove(_size(kept.will))
            if kept.timer is not None:
                kept.timer.cancel()

    def discard_all_of(self, host: MqttHost) -> None:
        for key in [key for key, kept in self._kept.items() if kept.host is host]:
            self.discard(key)

    def connection_ended(self, key: SessionKey, expiry_seconds: int) -> None:
        """The will is due after its delay, or at the session's end if that comes first."""
        if (kept := self._kept.get(key)) is None:
            return
        kept.delay_seconds = min(kept.will.delay_seconds, expiry_seconds)
        if kept.delay_seconds or self._is_blocked():
            self._save(key, self._context.turn.now_ms() + kept.delay_seconds * 1000)
            self._plan(key, kept.delay_seconds * 1000)
        else:
            self.publish(key)

    def client_returned(self, key: SessionKey, is_resumed: bool) -> None:
        """[MQTT-3.1.3-9] drops a delayed will if its session goes on. Any other is due now."""
        if key in self._kept and is_resumed and self._kept[key].delay_seconds:
            self.discard(key)
        self.publish(key)

    def publish(self, key: SessionKey) -> None:
        if (kept := self._kept.get(key)) is None:
            return
        self.discard(key)
        self._context.scheduler.spend(_PUBLISH_COST)
        try:
            _check_rights(kept)
            self._send(kept.host, kept.will)
        except ParleyError as error:
            log.warning("the will of client %r is not published: %s", key[2][:100], error)

    def _send(self, host: MqttHost, will: Will) -> None:
        context, topic = self._context, Topic(will.topic)
        long_topic = topic.name if topic.is_long else ""
        template = Template(will.qos, will.retain, will.properties, long_topic)
        message = template.message(topic, will.payload, context.turn.now_ms())
        if will.retain:
            try:
                host.retained.check_room(topic, message)
                host.retained.retain(topic, message)
            except LimitExceeded as error:
                log.warning("the will for %r is not retained: %s", topic.name[:100], error)
        queues = host.host.topology.route(host.host.exchange(TOPIC_EXCHANGE), topic.key, message)
        if queues:
            context.enqueuer.send_confirmed(queues, message)

    def _add(self, key: SessionKey, kept: _Kept) -> None:
        self._kept[key] = kept
        self._context.memory.connections.add(_size(kept.will))

    def _save(self, key: SessionKey, due_at_ms: int) -> None:
        kept = self._kept[key]
        value: dict[str, Any] = dict(zip(("vhost", "user", "client_id"), key, strict=True))
        properties = list(kept.will.properties.items())
        value["will"] = attrs.asdict(kept.will, recurse=False) | {"properties": properties}
        value |= {"delay_seconds": kept.delay_seconds, "due_at_ms": due_at_ms}
        self._context.store.put(_KIND, digest(*key), value)

    def _plan(self, key: SessionKey, delay_ms: int) -> None:
        kept = self._kept[key]
        due = functools.partial(self._due, key, kept)
        later = functools.partial(self._context.scheduler.later, due)
        kept.timer = self._context.turn.call_later(delay_ms, later)

    def _due(self, key: SessionKey, kept: _Kept) -> None:
        if self._kept.get(key) is not kept:
            return
        if self._is_blocked():
            self._plan(key, _RETRY_MS)
        else:
            self.publish(key)


def _check_rights(kept: _Kept) -> None:
    """A token's will outlasts the token, whose end is often what ends the connection."""
    if kept.principal is None or kept.principal.expires_at_ms is not None:
        return
    if (principal := kept.principal.current()) is None:
        raise AccessRefused(f"the user {kept.principal.name!r} is gone")
    _require_will(Permissions(kept.host.host, principal), kept.will)


def _size(will: Will) -> int:
    return _OVERHEAD_BYTES + 2 * (len(will.topic) + len(will.payload) + len(repr(will.properties)))
