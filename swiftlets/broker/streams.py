"""Opens writers and readers of streams for one client, and keeps its offsets, within its rights."""

from parleymq.stacks.model.errors import AccessRefused, NotFound
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import Consumer, Selector
from parleymq.stacks.model.ports.streams import NO_OFFSET, ReadStream, StreamListener, StreamStatus
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription, Subscriptions
from parleymq.swiftlets.queues.enqueue.enqueuer import Publisher
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.kinds.stream import dispatcher
from parleymq.swiftlets.queues.kinds.stream.chunk_reader import ChunkReader
from parleymq.swiftlets.queues.kinds.stream.chunk_writer import ChunkWriter, sequence_of
from parleymq.swiftlets.queues.kinds.stream.loading import OWN_PREFIX
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue
from parleymq.swiftlets.queues.rules.rules import STREAM

from .exclusive_queues import check_exclusive_use
from .permissions import READ, WRITE, Permissions


class ClientStreams:
    def __init__(
        self,
        host: VirtualHost,
        permissions: Permissions,
        publisher: Publisher,
        subscriptions: Subscriptions,
        protocol: str,
    ) -> None:
        self._host = host
        self._permissions = permissions
        self._publisher = publisher
        self._subscriptions = subscriptions
        self._protocol = protocol
        self._writers: dict[ChunkWriter, None] = {}

    def is_stream(self, name: str) -> bool:
        return isinstance(self._host.queues.get(name), StreamQueue)

    def writer(self, stream: str, name: str, listener: StreamListener) -> ChunkWriter:
        queue = self._stream(WRITE, stream)
        if name.startswith(OWN_PREFIX):
            raise AccessRefused(f"a publisher's name cannot begin with the reserved {OWN_PREFIX!r}")
        if name:
            queue.log.sequences.check(name)
        return ChunkWriter(queue, name, self._publisher, listener, self._writers)

    def reader(self, stream: str, options: ReadStream, listener: StreamListener) -> ChunkReader:
        queue = self._stream(READ, stream)
        check_exclusive_use(self._host, queue, False)
        counters = self._host.resources.traffic.of_consumers((self._protocol, STREAM, False, False))
        return ChunkReader(queue, options, listener, self._subscriptions, counters)

    def subscribe(
        self, queue: StreamQueue, consumer: Consumer, options: Consume, selector: Selector | None
    ) -> QueueSubscription:
        """The caller has checked that the client may read the stream."""
        selectors, asked = [] if selector is None else [selector], options.stream
        if asked is not None and (asked.sql or asked.properties or asked.application_properties):
            # Importing lark would slow the start of every router.
            from parleymq.swiftlets.selectors.amqp_filters import compile_filters

            selectors.append(compile_filters(asked, self._host.resources.turn.now_ms))
        return dispatcher.subscribe(queue, consumer, options, selectors, self._subscriptions)

    def status(self, stream: str) -> StreamStatus:
        return self._stream(READ, stream).status()

    def sequence(self, stream: str, name: str) -> int:
        """A publisher does not send again what the sequence covers, so it must be on disk first."""
        right = WRITE if self._permissions.rights.allows(WRITE, stream) else READ
        queue = self._stream(right, stream)
        self._publisher.note_durable_write()
        return sequence_of(queue, name)

    def store_offset(self, stream: str, name: str, offset: int) -> None:
        self._stream(READ, stream).log.offsets.put(name, offset)
        self._subscriptions.settled_stored = True

    def stored_offset(self, stream: str, name: str) -> int | None:
        offset = self._stream(READ, stream).log.offsets.get(name)
        # A named consumer that has finished nothing since the stream's beginning has NO_OFFSET.
        return None if offset == NO_OFFSET else offset

    def close(self) -> None:
        for writer in list(self._writers):
            writer.close()

    def _stream(self, right: str, name: str) -> StreamQueue:
        self._permissions.require(right, "queue", name)
        queue = self._host.queues.get(name)
        if not isinstance(queue, StreamQueue):
            raise NotFound(f"no {self._host.label('stream', name)}")
        return queue
