# parleymq: compiled
"""Connections, sessions, producers and consumers, as operations that yield where they must wait."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from parleymq.stacks.kit.messaging import features
from parleymq.stacks.kit.messaging.client import ClientEnd, Request
from parleymq.stacks.kit.messaging.receiver import Receiver
from parleymq.stacks.kit.table import Feature
from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed, Unsupported
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.native_format import unpack_properties
from parleymq.stacks.model.view import DATA

from .link import Link, Steps, Wait
from .message import Outgoing, Received, Template
from .options import Plan


class ConnectionCore:
    def __init__(self, link: Link, plan: Plan) -> None:
        assert link.end is not None
        self.link = link
        self.end: ClientEnd = link.end
        self.max_message_bytes: int = link.end.welcome["max_message_bytes"]
        self.consumers: dict[int, ConsumerCore] = {}
        self._plan = plan

    def require(self, feature: Feature) -> None:
        stack = self.end.stack
        if feature not in stack.features:
            having = [other.name for other in self._plan.installed if feature in other.features]
            where = f"came with {having[0]}" if having else "is in no installed stack"
            raise Unsupported(f"{stack.name} lacks the feature {feature.name!r}, which {where}")

    def check_open(self) -> None:
        error = self.link.error()
        if error is not None:
            raise error

    def ask(self, name: str, fields: dict[str, Any]) -> Steps[str]:
        self.check_open()
        request = self.end.request(name, fields)
        yield Wait(request.done)
        if request.error is not None:
            raise request.error
        return request.name

    def open_session(self) -> Steps[SessionCore]:
        number = self.end.new_number()
        yield from self.ask("open_session", {"session": number})
        return SessionCore(self, number)

    def close(self) -> Steps[None]:
        """Returns once the router has stored every acknowledgement."""
        if self.link.error() is None:
            for consumer in list(self.consumers.values()):
                consumer.begin_closing()
            self.end.close()
            yield Wait(self._has_ended, self._plan.timeout)

    def _has_ended(self) -> bool:
        return self.link.error() is not None


class SessionCore:
    def __init__(self, connection: ConnectionCore, number: int) -> None:
        self.connection = connection
        self.closed = False
        self._number = number

    def check_open(self) -> None:
        if self.closed:
            raise PreconditionFailed("the session is closed")

    def open_producer(self, destination: str) -> Steps[ProducerCore]:
        self.check_open()
        number = self.connection.end.new_number()
        fields = {"session": self._number, "producer": number, "destination": destination}
        yield from self.connection.ask("open_producer", fields)
        return ProducerCore(self, number)

    def open_consumer(self, destination: str, prefetch: int | None) -> Steps[ConsumerCore]:
        self.check_open()
        if prefetch is not None and prefetch < 1:
            raise ValueError(f"prefetch must be at least 1, not {prefetch}")
        connection = self.connection
        number = connection.end.new_number()
        fields = {"session": self._number, "consumer": number, "destination": destination}
        yield from connection.ask("open_consumer", fields)
        return ConsumerCore(self, Receiver(connection.end, number, prefetch or 0))

    def close(self) -> Steps[None]:
        if not self.closed and self.connection.link.error() is None:
            self.closed = True
            for consumer in list(self.connection.consumers.values()):
                if consumer.session is self:
                    consumer.begin_closing()
            yield from self.connection.ask("close_session", {"session": self._number})


class ProducerCore:
    def __init__(self, session: SessionCore, number: int) -> None:
        self.session = session
        self.number = number
        self.closed = False
        self._plain = Template({})

    def begin(self, options: Mapping[str, Any]) -> Sending:
        self.session.check_open()
        connection = self.session.connection
        connection.check_open()
        if self.closed:
            raise PreconditionFailed("the producer is closed")
        return Sending(connection, self.number, Template(options) if options else self._plain)

    def send(self, body: Any, options: Mapping[str, Any]) -> Steps[None]:
        sending = self.begin(options)
        while not sending.add(body):
            yield from sending.make_room()
        yield from sending.finish()

    def close(self) -> Steps[None]:
        connection = self.session.connection
        if not self.closed and not self.session.closed and connection.link.error() is None:
            self.closed = True
            yield from connection.ask("close_producer", {"producer": self.number})


def each_body(bodies: Iterable[Any]) -> Iterable[Any]:
    if isinstance(bodies, str | bytes | dict):
        raise TypeError("send_many takes an iterable of bodies; for one body, use send")
    return bodies


class Sending:
    """One call's messages, from the first being added until the last is confirmed."""

    def __init__(self, connection: ConnectionCore, producer: int, template: Template) -> None:
        self.count = 0
        self._connection = connection
        self._end = connection.end
        self._producer = producer
        self._template = template
        # Other threads and tasks may send between this call's messages.
        self._runs: list[tuple[int, int]] = []
        self._first = 0
        self._last = -1

    def add(self, body: Any) -> bool:
        """False if there is no room for it yet."""
        end = self._end
        if not end.may_publish():
            return False
        template = self._template
        if isinstance(body, Outgoing):
            template, body = body.template, body.body
        if template.delay_ms:
            self._connection.require(features.DELAY)
        now_ms = self._connection.link.now_ms() if template.ttl_ms or template.delay_ms else 0
        message = template.message(body, now_ms)
        size, limit = (
            len(message.body) + len(message.properties),
            self._connection.max_message_bytes,
        )
        if size > limit:
            raise LimitExceeded(f"a message of {size} bytes is over the router's limit of {limit}")
        sequence = end.publish(self._producer, message, now_ms)
        if sequence != self._last + 1:
            if self.count:
                self._runs.append((self._first, self._last))
            self._first = sequence
        self._last = sequence
        self.count += 1
        return True

    def make_room(self) -> Steps[None]:
        yield Wait(self._end.may_publish)
        if self._refused():
            yield from self.finish()

    def finish(self) -> Steps[None]:
        yield Wait(self._is_confirmed)
        refused = self._refused()
        if refused:
            errors = [self._end.refusals.pop(sequence) for sequence in refused]
            if self.count == 1:
                raise errors[0]
            raise type(errors[0])(
                f"{len(errors)} of {self.count} messages were refused: {errors[0]}"
            )

    def _is_confirmed(self) -> bool:
        return self._end.confirmed >= self._last

    def _refused(self) -> list[int]:
        if not self._end.refusals:
            return []
        runs = [*self._runs, (self._first, self._last)]
        return [
            n for first, last in runs for n in range(first, last + 1) if n in self._end.refusals
        ]


class ConsumerCore:
    def __init__(self, session: SessionCore, receiver: Receiver) -> None:
        self.session = session
        self.receiver = receiver
        self.closed = False
        self._connection = session.connection
        self._end = session.connection.end
        self._last_seen = (b"", DATA)
        self._end.receivers[receiver.number] = receiver
        self._connection.consumers[receiver.number] = self
        receiver.start()

    def take(self) -> Message | None:
        """The next prefetched message."""
        self._check_open()
        return self.receiver.take()

    def kind_of(self, message: Message) -> int:
        properties, kind = self._last_seen
        if message.properties != properties:
            kind = unpack_properties(message.properties).kind
            self._last_seen = (message.properties, kind)
        return kind

    def next(self, timeout: float | None) -> Steps[Message | None]:
        yield Wait(self._is_ready, timeout)
        message = None if self.closed else self.take()
        if message is None and self.receiver.error is not None:
            raise self.receiver.error
        return message

    def ack(self, message: Received) -> None:
        if not message.settled:
            self._check_open()
            message.settled = True
            self._end.ack(self.receiver, message.raw.id)

    def has_granted(self) -> bool:
        """Whether credit was written since the last call. It should be sent at once."""
        granted = self.receiver.granted
        self.receiver.granted = False
        return granted

    def begin_closing(self) -> Request:
        self.closed = True
        number = self.receiver.number
        del self._end.receivers[number], self._connection.consumers[number]
        return self._end.request("close_consumer", {"consumer": number, "seen": self.receiver.seen})

    def close(self) -> Steps[None]:
        if not self.closed and self._connection.link.error() is None:
            yield Wait(self.begin_closing().done)

    def _is_ready(self) -> bool:
        return self.closed or self.receiver.ready()

    def _check_open(self) -> None:
        self._connection.check_open()
        if self.closed:
            raise PreconditionFailed(
                "the consumer is closed; its unacknowledged messages went back"
            )
