"""What tools are told of a session, and of a retained message."""

import attrs

from parleymq.stacks.model.message import Message
from parleymq.stacks.mqtt.engine.packets import NEVER_EXPIRES

from .context import Context
from .retained import RetainedMessages
from .session import RouterSession


@attrs.frozen(kw_only=True)
class SessionReport:
    user: str
    client_id: str
    peer: str
    """The address of its connection, or empty if it has none."""
    persistent: bool
    expiry_seconds: int | None
    """How long it outlasts its connection. None is for ever."""
    left_at_ms: int | None
    subscriptions: dict[str, int]
    """The QoS of each filter."""
    queue: str
    """The name of its queue, or empty if it has none."""
    ready: int
    in_flight: int


@attrs.frozen(kw_only=True)
class RetainedReport:
    topic: str
    qos: int
    message: Message


def report_session(session: RouterSession) -> SessionReport:
    subscriber, queue = session.subscriber, session.subscriber.queue
    subscriptions = subscriber.subscriptions.all()
    return SessionReport(
        user=session.user,
        client_id=session.client_id,
        peer="" if session.sender is None else session.sender.wire.peer,
        persistent=session.saved is not None,
        expiry_seconds=None if session.expiry_seconds == NEVER_EXPIRES else session.expiry_seconds,
        left_at_ms=session.left_at_ms or None,
        subscriptions={each.filter.text: each.grant.qos for each in subscriptions},
        queue="" if queue is None else queue.name,
        ready=0 if queue is None else queue.ready,
        in_flight=subscriber.window.count,
    )


def report_retained(
    context: Context, retained: RetainedMessages, topic: str
) -> RetainedReport | None:
    id = retained.topics.get(topic.encode())
    for message in retained.read([id]) if id else ():
        context.publication.read(message)
        return RetainedReport(topic=topic, qos=context.publication.details.qos, message=message)
    return None
