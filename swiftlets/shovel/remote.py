"""The ends of a shovel that are on another broker, each over a connection of its own."""

import asyncio
from typing import Any, Final

from parleymq.stacks.kit.urls import host_and_port
from parleymq.stacks.model.errors import ConnectionLost, ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import DeclareQueue, QueueStatus
from parleymq.stacks.model.ports.remote import Credentials, RemoteBroker, RemoteEvents
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.swiftlet import NetSwiftlet

from .definition import QUEUE_LENGTH, Definition, Location
from .ends import EndEvents
from .stream_position import StreamPosition
from .window import PrefetchWindow

_HEARTBEAT_MS: Final = 10_000


class _RemoteEnd(RemoteEvents):
    def __init__(self, kernel: Kernel, location: Location, events: EndEvents, attempt: int) -> None:
        """Successive attempts go through the URL's hosts."""
        self.is_open = False
        self._terminus = location.terminus
        self._events = events
        self._closed = False
        self._remote: RemoteBroker | None = None
        self._dialling = asyncio.create_task(self._dial(kernel, location, attempt))

    def closed(self, error: ParleyError | None) -> None:
        if not self._closed:
            self._events.failed(self, error or ConnectionLost("the connection was closed"))

    def close(self) -> None:
        self.is_open = False
        self._closed = True
        self._dialling.cancel()
        # The remote refers back to this end, which would be a reference cycle.
        remote, self._remote = self._remote, None
        if remote is not None:
            remote.close()

    @property
    def _connected(self) -> RemoteBroker:
        assert self._remote is not None
        return self._remote

    async def _dial(self, kernel: Kernel, location: Location, attempt: int) -> None:
        assert location.stack is not None and location.stack.connect is not None
        choices = [(each, address) for each in location.urls for address in each.url.hosts]
        chosen, (host, port) = choices[attempt % len(choices)]
        url, connect = chosen.url, location.stack.connect
        heartbeat_ms = url.heartbeat_ms or _HEARTBEAT_MS

        def start(connection: Connection) -> None:
            credentials = Credentials(
                url.user, files.password(), url.vhost, host, heartbeat_ms, chosen.by_certificate
            )
            self._remote = connect(connection, credentials, self)
            connection.attach(self._remote)
            if self._closed:
                self.close()

        try:
            files = location.files(kernel.reloader, url)
            await kernel.get(NetSwiftlet).dial(
                host, port, files.tls_context(), start, chosen.server_name
            )
        except (OSError, ValueError) as error:
            problem = f"cannot reach {host_and_port((host, port))}: {str(error) or 'no answer'}"
            kernel.turn.call(self.closed, ConnectionLost(problem))


class RemoteSource(_RemoteEnd):
    def __init__(
        self,
        kernel: Kernel,
        location: Location,
        events: EndEvents,
        attempt: int,
        definition: Definition,
        declare: DeclareQueue | None,
        position: StreamPosition,
    ) -> None:
        super().__init__(kernel, location, events, attempt)
        self._terminus = position.resumed(location.terminus)
        self._position = position
        self._declare = declare
        self._is_receiving = False
        self._definition = definition
        self._window: PrefetchWindow | None = None
        self._was_consuming = True
        self._held = False
        self._asked = False

    def opened(self) -> None:
        if self._closed:
            return
        self.is_open = True
        if self._declare is not None:
            self._asked = True
            self._connected.declare(self._declare)
        elif self._definition.delete_after == QUEUE_LENGTH:
            self.inspect()
        else:
            self._receive()

    def _receive(self) -> None:
        self._is_receiving = True
        remote, prefetch = self._connected, self._definition.prefetch
        if self._definition.delete_after.isdigit():
            prefetch = max(1, min(prefetch, int(self._definition.delete_after)))
        if self._definition.lossless and remote.can_cancel_receiver():
            self._window = PrefetchWindow(remote, self._terminus, prefetch, self._position)
            self._events.writable()
        else:
            remote.open_receiver(self._terminus, prefetch)

    def delivered(self, tag: int, message: Message) -> None:
        if self.is_open:
            if self._window is not None:
                self._window.delivered(tag)
            self._position.delivered(tag, message)
            self._events.delivered(tag, message)

    def inspected(self, status: QueueStatus) -> None:
        self._asked = False
        if self.is_open:
            if self._window is not None:
                self._window.inspected()
            # The shovel counts as a consumer while it waits for room, too.
            consumers = status.consumers + (not self._was_consuming)
            self._events.inspected(QueueStatus(status.name, status.messages, consumers))
        if self.is_open and not self._is_receiving:
            self._receive()

    def ack(self, receipt: Any) -> None:
        self._position.confirmed(receipt)
        (self._window or self._connected).ack(receipt)

    def limit(self, room: int) -> None:
        if self._window is not None:
            self._window.limit(room)

    def throttle(self, hold: bool) -> None:
        if hold != self._held:
            self._held = hold
            wire = self._connected.wire
            (wire.pause if hold else wire.resume)()

    def inspect(self) -> None:
        if self._terminus.queue and not self._asked:
            self._asked = True
            self._was_consuming = self._window is None or self._window.size > 0
            self._connected.inspect(self._terminus.queue)

    def close(self) -> None:
        self.throttle(False)
        if self._window is not None:
            self._window.cancel()
            self._window = None
        super().close()


class RemoteDestination(_RemoteEnd):
    def __init__(
        self,
        kernel: Kernel,
        location: Location,
        events: EndEvents,
        attempt: int,
        declare: DeclareQueue | None,
    ) -> None:
        """Declare only a queue that was found missing: one that exists may have arguments."""
        super().__init__(kernel, location, events, attempt)
        self._declare = declare

    def opened(self) -> None:
        if not self._closed:
            if self._declare is not None:
                self._connected.declare(self._declare)
            self._connected.open_sender(self._terminus)

    def writable(self) -> None:
        if not self._closed:
            self.is_open = True
            self._events.writable()

    def confirmed(self, first: int, last: int, accepted: bool) -> None:
        if self.is_open:
            self._events.confirmed(first, last, accepted)

    def can_publish(self) -> bool:
        return self.is_open and self._connected.can_publish()

    def publish(self, message: Message) -> int:
        return self._connected.publish(message)

    def flush(self) -> None:
        if self._remote is not None:
            self._remote.wire.wrote()
