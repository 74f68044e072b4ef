"""`/mqtt_sessions` and `/mqtt_retained`, and why a session's queue is not draining."""

import urllib.parse
from collections.abc import Iterator
from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import NotFound
from parleymq.stacks.mqtt.engine.topics import is_valid_name
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import (
    Collection,
    Command,
    Diagnosis,
    Property,
    Unindexed,
    fixed,
    metric,
)
from parleymq.swiftlets.mqtt.reports import RetainedReport, SessionReport, report_session
from parleymq.swiftlets.mqtt.session import RouterSession
from parleymq.swiftlets.mqtt.swiftlet import MqttSwiftlet
from parleymq.swiftlets.queues.queue import Queue

from .queues.messages import message_row
from .queues.why import as_rows, diagnose

_MAX_LISTED: Final = 100_000


def _mqtt(call: Call) -> MqttSwiftlet:
    return call.kernel.get(MqttSwiftlet)


def _session_name(session: SessionReport) -> str:
    """A client's identifier may have slashes, so those of the user's name are escaped."""
    return f"{session.user.replace('%', '%25').replace('/', '%2F')}/{session.client_id}"


def _sessions(call: Call) -> Unindexed[SessionReport]:
    def find(name: str) -> SessionReport | None:
        user, _, client_id = name.partition("/")
        return _mqtt(call).session(call.vhost, urllib.parse.unquote(user), client_id)

    return Unindexed(
        lambda: ((_session_name(each), each) for each in _mqtt(call).sessions(call.vhost)), find
    )


def _session_causes(call: Call, session: SessionReport) -> Iterator[tuple[str, str]]:
    who = f"the MQTT client {session.client_id!r} of {session.user!r}"
    if not session.peer:
        away = max(0, call.kernel.turn.now_ms() - (session.left_at_ms or 0)) // 1000
        expiry = session.expiry_seconds
        end = "never expires" if expiry is None else f"expires in {max(0, expiry - away)} s"
        yield "client offline", f"{who} left {away} s ago, and its session {end}"
    elif not session.subscriptions:
        yield "no subscription", f"{who} has not subscribed to anything"


def _queue_causes(call: Call, queue: Queue) -> Iterator[tuple[str, str]]:
    if isinstance(queue.owner, RouterSession):
        yield from _session_causes(call, report_session(queue.owner))


def _why(call: Call, session: SessionReport) -> list[dict[str, Any]]:
    """A session that ends with its connection has a queue only once it has fallen behind."""
    if session.queue and session.persistent:
        return diagnose(call, call.host.queue(session.queue))
    found = as_rows(_session_causes(call, session))
    if session.queue:
        return found + diagnose(call, call.host.queue(session.queue))
    sent = f"each message is sent at once, and {session.in_flight} are unacknowledged"
    return found or as_rows([("draining", sent)])


SESSIONS = Collection[SessionReport](
    name="mqtt_sessions",
    summary="The sessions of this vhost's MQTT clients, as USER/CLIENT_ID.",
    scoped=True,
    items=_sessions,
    properties=(
        Property("connection", str, "Empty while its client is away.", lambda each: each.peer),
        Property("persistent", bool, "It outlasts its connection."),
        metric("subscriptions", "Its topic filters.", lambda each: len(each.subscriptions)),
        metric("ready", "Messages that wait to be sent."),
        metric("in_flight", "Messages that were sent, and are not yet acknowledged."),
        Property("user", str, "Whose it is.", listed=False),
        Property("client_id", str, "Its client's identifier.", listed=False),
        Property("filters", dict, "Each filter's QoS.", lambda s: s.subscriptions, listed=False),
        Property("expiry_seconds", int, "How long it outlasts its connection.", listed=False),
        Property("left_at_ms", int, "When its client left.", listed=False),
        Property("queue", str, "The queue behind it, if it has one.", listed=False),
    ),
    delete=lambda call, each: _mqtt(call).delete_session(call.vhost, each.user, each.client_id),
    commands=(Command("why", "Say why its messages are not delivered.", _why, changes=False),),
)


@attrs.frozen
class _RetainedTopic:
    """Its message is read from the store only when it is asked for."""

    call: Call
    topic: str

    def read(self) -> RetainedReport | None:
        return _mqtt(self.call).retained_message(self.call.vhost, self.topic)


def _retained(call: Call) -> Unindexed[_RetainedTopic]:
    def pairs() -> Iterator[tuple[str, _RetainedTopic]]:
        for topic in _mqtt(call).retained_topics(call.vhost):
            yield topic, _RetainedTopic(call, topic)

    def find(topic: str) -> _RetainedTopic | None:
        found = _RetainedTopic(call, topic)
        return found if is_valid_name(topic) and found.read() else None

    return Unindexed(pairs, find, _MAX_LISTED)


def _stored(name: str, summary: str, get: Any) -> Property:
    def read(retained: _RetainedTopic) -> Any:
        report = retained.read()
        return None if report is None else get(report)

    return Property(name, int, summary, read, listed=False)


def _view(call: Call, retained: _RetainedTopic, body_bytes: int = 1024) -> list[dict[str, Any]]:
    if (report := retained.read()) is None:
        raise NotFound(f"the retained message of {retained.topic!r} has expired")
    return [message_row(report.message, 0, call.kernel.turn.now_ms(), max(0, body_bytes))]


RETAINED = Collection[_RetainedTopic](
    name="mqtt_retained",
    summary="The topics of this vhost that have a retained MQTT message.",
    scoped=True,
    items=_retained,
    properties=(
        _stored("qos", "The QoS that it was published with.", lambda each: each.qos),
        _stored("bytes", "The size of its body.", lambda each: len(each.message.body)),
        _stored("retained_at_ms", "When it was published.", lambda e: e.message.arrived_at_ms),
        _stored("expires_at_ms", "When it expires.", lambda e: e.message.expires_at_ms or None),
    ),
    delete=lambda call, each: _mqtt(call).delete_retained(call.vhost, each.topic),
    commands=(
        Command(
            "view",
            "Show the message.",
            _view,
            (fixed("body_bytes", int, "How much of the body to show; 1,024 by default."),),
            changes=False,
            private=True,
        ),
    ),
)


@hookimpl
def parleymq_entities() -> list[object]:
    return [SESSIONS, RETAINED, Diagnosis(_queue_causes)]
