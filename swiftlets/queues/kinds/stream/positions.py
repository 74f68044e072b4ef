"""Where each consumer of a stream is, whether it is connected or has only left a stored offset."""

from collections.abc import Iterator

import attrs

from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription

from .queue import StreamQueue


@attrs.frozen
class Position:
    stream: StreamQueue
    name: str
    """The name under which it stores its offset, if it has one."""
    subscription: QueueSubscription | None

    @property
    def label(self) -> str:
        return self.name or ("" if self.subscription is None else self.subscription.options.name)

    @property
    def is_active(self) -> bool:
        """False for one that is away, or that stands by for a single active consumer."""
        subscription = self.subscription
        return subscription is not None and self.stream.chunk_readers.get(subscription, True)

    @property
    def stored_offset(self) -> int | None:
        return self.stream.log.offsets.get(self.name)

    @property
    def lag(self) -> int:
        """How many offsets it has not been sent, or has not acknowledged."""
        subscription, log = self.subscription, self.stream.log
        if subscription is not None:
            return subscription.waiting() + subscription.unsettled if self.is_active else 0
        stored = self.stored_offset
        return 0 if stored is None else max(0, log.synced_end - max(stored + 1, log.spans.start))


def positions_in(stream: StreamQueue) -> Iterator[Position]:
    """Yield the active consumers first, and those that are away last."""
    connected, away = _split(stream)
    yield from sorted(connected, key=lambda each: not each.is_active)
    yield from (Position(stream, name, None) for name in away)


def largest_lag(stream: StreamQueue) -> int:
    """Of thousands of stored offsets, only the lowest is looked at."""
    connected, away = _split(stream)
    slowest = [Position(stream, min(away, key=away.__getitem__), None)] if away else []
    return max((each.lag for each in (*connected, *slowest)), default=0)


def _split(stream: StreamQueue) -> tuple[list[Position], dict[str, int]]:
    """Return the connected consumers, and the stored offsets of those that are away."""
    names = {subscription: name for name, subscription in stream.named_consumers.items()}
    names |= {subscription: subscription.options.name for subscription in stream.chunk_readers}
    away = stream.log.offsets.all()
    for name in names.values():
        away.pop(name, None)
    return [Position(stream, names.get(s, ""), s) for s in stream.consumers.subscriptions], away
