"""`/stream_consumers`."""

from collections.abc import Iterable, Iterator

import attrs

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.broker.permissions import READ
from parleymq.swiftlets.mgmt.call import MANAGEMENT, POLICYMAKER, Call
from parleymq.swiftlets.mgmt.entities.queues.consumers import AttachedConsumer, attached
from parleymq.swiftlets.mgmt.model import Collection, Property, Unindexed, metric
from parleymq.swiftlets.queues.kinds.stream.positions import Position, positions_in
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue


@attrs.frozen
class StreamConsumer:
    position: Position
    attached: AttachedConsumer | None

    @property
    def state(self) -> str:
        if self.position.subscription is None:
            return "away"
        return "active" if self.position.is_active else "standby"


def streams_of(call: Call) -> dict[str, StreamQueue]:
    return {name: it for name, it in call.host.queues.items() if isinstance(it, StreamQueue)}


def consumers_of(
    call: Call, streams: Iterable[StreamQueue]
) -> Iterator[tuple[str, StreamConsumer]]:
    clients = {each.subscription: each for each in attached(call)}
    for stream in streams:
        names: set[str] = set()
        for position in positions_in(stream):
            client = None if position.subscription is None else clients.get(position.subscription)
            name = f"{stream.name}/{position.label}"
            if client is not None and not position.name:
                name = f"{stream.name}/{client.host}/{position.label}".removesuffix("/")
            name = f"{name}#{len(names)}" if name in names else name
            names.add(name)
            yield name, StreamConsumer(position, client)


def _items(call: Call) -> Unindexed[StreamConsumer]:
    streams = streams_of(call)

    def find(wanted: str) -> StreamConsumer | None:
        owners = [stream for name, stream in streams.items() if wanted.startswith(f"{name}/")]
        return next((each for name, each in consumers_of(call, owners) if name == wanted), None)

    return Unindexed(lambda: consumers_of(call, streams.values()), find)


def require_away(stream: StreamQueue, name: str) -> None:
    """A connected consumer would store its own offset over the change."""
    if any(each.name == name and each.subscription for each in positions_in(stream)):
        raise PreconditionFailed(f"consumer {name!r} of stream {stream.name!r} is connected")


def _forget(call: Call, consumer: StreamConsumer) -> None:
    stream, name = consumer.position.stream, consumer.position.name
    call.require(READ, "queue", stream.name)
    require_away(stream, name)
    stream.log.offsets.remove(name)


STREAM_CONSUMERS = Collection[StreamConsumer](
    name="stream_consumers",
    summary="Those who read this vhost's streams, or have stored an offset, as STREAM/NAME.",
    scoped=True,
    delegates=(POLICYMAKER, MANAGEMENT),
    items=_items,
    properties=(
        Property("stream", str, "Its stream.", lambda each: each.position.stream.name),
        Property("state", str, "It is active, on standby for the active one, or away."),
        metric("lag", "Offsets that it has yet to get or to settle.", lambda e: e.position.lag),
        metric(
            "stored_offset",
            "It resumes after this offset.",
            lambda each: each.position.stored_offset,
        ),
        Property("host", str, "Where it connects from.", lambda e: e.attached and e.attached.host),
        Property("user", str, "Who logged in.", lambda e: e.attached and e.attached.client.user),
    ),
    delete=_forget,
)
