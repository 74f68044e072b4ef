"""`/streams`. Each stream is in `/queues` too, with what all queues have."""

from typing import Any

from parleymq.stacks.model.ages import age_text
from parleymq.stacks.model.errors import NotFound, PreconditionFailed
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.model.ports.streams import NO_OFFSET
from parleymq.swiftlets.broker.permissions import READ, WRITE
from parleymq.swiftlets.kernel.slices import gathered
from parleymq.swiftlets.mgmt.call import MANAGEMENT, POLICYMAKER, Call
from parleymq.swiftlets.mgmt.entities.queues import messages
from parleymq.swiftlets.mgmt.entities.queues.acting import as_client
from parleymq.swiftlets.mgmt.entities.queues.queues import HISTORY, WHY, delete_queue
from parleymq.swiftlets.mgmt.model import Collection, Command, Property, fixed, metric
from parleymq.swiftlets.queues.kinds.stream.loading import OWN_PREFIX
from parleymq.swiftlets.queues.kinds.stream.positions import largest_lag
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue
from parleymq.swiftlets.queues.rules.rules import STREAM, UNLIMITED

from . import copying
from .consumers import STREAM_CONSUMERS, consumers_of, require_away, streams_of


def _create(call: Call, name: str, max_bytes: int | None = None, max_age: str = "") -> None:
    given = {"x-queue-type": STREAM, "x-max-length-bytes": max_bytes, "x-max-age": max_age or None}
    arguments = {key: value for key, value in given.items() if value is not None}
    with as_client(call) as client:
        client.declare_queue(DeclareQueue(name=name, arguments=arguments))


def _unless(missing: int, value: int) -> int | None:
    return None if value == missing else value


def _max_age(stream: StreamQueue) -> str | None:
    age_ms = stream.rules.max_age_ms
    return None if age_ms == UNLIMITED else age_text(age_ms)


async def _consumers(call: Call, stream: StreamQueue) -> list[dict[str, Any]]:
    shown = [each for each in STREAM_CONSUMERS.properties if each.name != "stream"]
    rows = (
        {"name": name.removeprefix(f"{stream.name}/")} | {p.name: p.reader()(each) for p in shown}
        for name, each in consumers_of(call, [stream])
    )
    return await gathered(call.kernel.scheduler, rows)


def sequences_of(call: Call, stream: StreamQueue) -> dict[str, int]:
    call.require(READ, "queue", stream.name)
    found = stream.log.sequences.all()
    return {name: at for name, at in found.items() if not name.startswith(OWN_PREFIX)}


def _publishers(call: Call, stream: StreamQueue) -> list[dict[str, Any]]:
    return [{"name": name, "sequence": at} for name, at in sequences_of(call, stream).items()]


def _forget_publisher(call: Call, stream: StreamQueue, publisher: str) -> None:
    call.require(WRITE, "queue", stream.name)
    if publisher.startswith(OWN_PREFIX) or stream.log.sequences.get(publisher) is None:
        raise NotFound(f"stream {stream.name!r} has no publisher {publisher!r}")
    if any(name == publisher for name, _ in stream.writers.values()):
        raise PreconditionFailed(f"publisher {publisher!r} of stream {stream.name!r} is connected")
    stream.log.appender.forget_sequence(publisher)


def _store_offset(call: Call, stream: StreamQueue, consumer: str, offset: int) -> None:
    call.require(READ, "queue", stream.name)
    if not NO_OFFSET <= offset < (end := stream.log.synced_end):
        raise PreconditionFailed(f"offset must be from {NO_OFFSET} to {end - 1}")
    require_away(stream, consumer)
    stream.log.offsets.put(consumer, offset)


STREAMS = Collection[StreamQueue](
    name="streams",
    summary="The streams of this vhost: queues that keep their messages.",
    scoped=True,
    delegates=(POLICYMAKER, MANAGEMENT),
    items=streams_of,
    properties=(
        metric("messages", "What it keeps.", lambda stream: stream.ready),
        metric("bytes", "What they take on disk.", lambda stream: stream.ready_bytes),
        metric("first_offset", "The oldest kept.", lambda s: _unless(NO_OFFSET, s.status().first)),
        metric("last_offset", "The newest on disk.", lambda s: _unless(NO_OFFSET, s.status().last)),
        metric("consumers", "Those connected.", lambda stream: len(stream.consumers.subscriptions)),
        metric("largest_lag", "Of any consumer, even one that is away.", largest_lag),
        fixed(
            "max_bytes",
            int,
            "The oldest messages are dropped, as long as this much is left.",
            lambda stream: _unless(UNLIMITED, stream.rules.max_bytes),
            listed=False,
        ),
        fixed("max_age", str, "Older messages are dropped: 12h or 7D.", _max_age, listed=False),
        Property("policy", str, "The policy in force.", lambda s: s.rules.policy, listed=False),
        metric("published", "Since the start.", lambda s: s.counters.published, listed=False),
        metric("delivered", "Since the start.", lambda s: s.counters.delivered, listed=False),
    ),
    create=_create,
    delete=delete_queue,
    commands=(
        Command("consumers", "Each consumer's lag and stored offset.", _consumers, changes=False),
        Command("publishers", "Each named publisher's sequence.", _publishers, changes=False),
        Command(
            "view",
            "Show messages.",
            messages.view,
            (
                fixed("start", str, "first (the default), last, an offset, a time, or 1h."),
                fixed("count", int, "At most this many; 10 by default."),
                fixed("selector", str, "Only the messages that match."),
                fixed("body_bytes", int, "Longer bodies are cut; 1024 by default."),
            ),
            changes=False,
        ),
        Command(
            "store_offset",
            "Make a named consumer that is away resume after this offset.",
            _store_offset,
            (
                fixed("consumer", str, "Its name.", required=True),
                fixed("offset", int, "With -1 it starts at the first message.", required=True),
            ),
        ),
        Command(
            "forget_publisher",
            "Delete the sequence of a named publisher that is away.",
            _forget_publisher,
            (fixed("publisher", str, "Its name.", required=True),),
        ),
        WHY,
        HISTORY,
        *copying.COMMANDS,
    ),
)
