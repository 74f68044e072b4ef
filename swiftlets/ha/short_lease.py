"""A second, short lease, which lets standbys replace a dead active before its lease runs out.

A closed link and a refused connection do not prove that the active's process has ended: a proxy or
a firewall can give the same signs. So the standbys do not rely on them for safety. The active asks
each standby for a short lease, again and again. Once one of those has run out, it answers clients
only just after reading that it is still the active. A new active waits that out: see `LeaseFence`.
A standby whose short lease has run out can therefore take over, whether the active is dead or not.

Short leases belong to a `GroupRecord.generation`. An active that is alive frees itself of them by
raising that number, and an election over it is conditional on the record. Only one of the two
writes can succeed.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any, Final

from parleymq.stacks.model.errors import ConnectionForced, ProtocolError
from parleymq.stacks.smqpha.engine.link import HaLinkEnd
from parleymq.stacks.smqpha.engine.state import StateEnd, state_end

from .fence import FOREVER_MS

DURATION_MS: Final = 400
_CLOCK_MARGIN: Final = 1.05
"""A standby waits this much longer, since the two clocks may run at different rates."""
_RENEW_MS: Final = 100
_ENDING_MS: Final = 150
_HUNG_MS: Final = 1000
"""A busy standby keeps its short lease, since a failover under load must be quick too."""
_USABLE_MS: Final = 2000
"""For this long after the last request, a standby may use its short lease in an election."""
_REQUEST: Final = "short_lease"
_ANSWER: Final = "short_lease_granted"


class Grant:
    """The standby's side of one link. An active of release 0.1.0 never asks for anything."""

    def __init__(self, end: StateEnd) -> None:
        self._end = end
        self._requested_at_ms: int | None = None
        self._generation = 0
        self._duration_ms = 0
        end.listen(_REQUEST, self._on_request)
        end.put(_ANSWER, 0)

    def is_recent(self) -> bool:
        return self._requested_at_ms is not None and self._age_ms() < _USABLE_MS

    def ended_generation(self) -> int:
        """Return the generation in which this short lease has surely run out by now, or 0.

        Ask this only once the link is closed.
        """
        has_ended = self.is_recent() and self._age_ms() > self._duration_ms * _CLOCK_MARGIN
        return self._generation if has_ended else 0

    def _age_ms(self) -> int:
        return self._end.wire.monotonic_ms() - (self._requested_at_ms or 0)

    def _on_request(self, request: Any) -> None:
        match request:
            case [int(generation), int(sent_at_ms), int(duration_ms), *_]:
                self._generation, self._duration_ms = generation, duration_ms
                self._requested_at_ms = self._end.wire.monotonic_ms()
                self._end.put(_ANSWER, sent_at_ms)
            case _:
                raise ProtocolError("the request for a short lease is not valid")


class _Renewal:
    """The active's side of one link."""

    def __init__(self, end: StateEnd) -> None:
        self.end = end
        self.until_ms = FOREVER_MS
        """The earliest time at which the standby may take its short lease for ended."""
        self.unanswered: tuple[int, int] | None = None
        """The generation and the time of the request that is on its way."""
        self.waited_ms = _RENEW_MS
        self.is_member = False
        self.is_candidate = False
        """It stands for election, so its end of the link is closed."""

    def is_ending(self) -> bool:
        return self.until_ms - self.end.wire.monotonic_ms() <= _ENDING_MS

    def is_given_up(self) -> bool:
        return self.is_ending() and (self.is_candidate or self.waited_ms >= _HUNG_MS)

    def request(self, generation: int) -> None:
        now_ms = self.end.wire.monotonic_ms()
        if not self.is_member and self.until_ms == FOREVER_MS:
            # A request without a generation binds nobody.
            generation = 0
        else:
            self.until_ms = min(self.until_ms, now_ms + DURATION_MS)
        self.unanswered, self.waited_ms = (generation, now_ms), 0
        self.end.put(_REQUEST, [generation, now_ms, DURATION_MS])


class ShortLeases:
    """The active's short leases. A standby of release 0.1.0 offers none, and is not asked."""

    def __init__(self, generation: int, serve_until: Callable[[int], None]) -> None:
        self.generation = generation
        self._serve_until = serve_until
        self._renewals: dict[HaLinkEnd, _Renewal] = {}
        self._lost_until_ms = FOREVER_MS
        """When the first short lease of a link that was lost runs out."""

    def wanted_generation(self) -> int:
        """Return the next generation if a short lease will not be renewed, or else this one."""
        given_up = (renewal.is_given_up() for renewal in self._renewals.values())
        return self.generation + (self._lost_until_ms != FOREVER_MS or any(given_up))

    def needs_fast_polls(self) -> bool:
        """Whether clients are about to depend on readings of the group, or on a write to it."""
        ending = (renewal.is_ending() for renewal in self._renewals.values())
        return self._lost_until_ms != FOREVER_MS or any(ending)

    def stored(self, generation: int, candidates: Collection[str]) -> None:
        """Note the record's generation. The short leases of earlier ones bind no longer."""
        for link, renewal in self._renewals.items():
            renewal.is_candidate = link.instance in candidates
        if generation > self.generation:
            self.generation, self._lost_until_ms = generation, FOREVER_MS
            for renewal in self._renewals.values():
                renewal.until_ms = FOREVER_MS
                if renewal.unanswered is None:
                    renewal.request(generation)
            self._publish()

    def tick(self, elapsed_ms: int, links: list[HaLinkEnd], members: frozenset[str]) -> None:
        for link in links:
            end = None if link in self._renewals else state_end(link)
            if end is not None and _ANSWER in end.theirs:
                self._renewals[link] = _Renewal(end)
                end.listen(_ANSWER, functools.partial(self._on_answer, link))
        for link, renewal in self._renewals.items():
            renewal.is_member = link.instance in members
            renewal.waited_ms += elapsed_ms
            if renewal.unanswered is None and renewal.waited_ms >= _RENEW_MS:
                renewal.request(self.generation)
        self._publish()

    def link_lost(self, link: HaLinkEnd) -> None:
        renewal = self._renewals.pop(link, None)
        # A standby that says that it is stopping stands in no election.
        if renewal is not None and not isinstance(link.error, ConnectionForced):
            self._lost_until_ms = min(self._lost_until_ms, renewal.until_ms)
        self._publish()

    def _on_answer(self, link: HaLinkEnd, answered_ms: Any) -> None:
        renewal = self._renewals[link]
        if renewal.unanswered is None or answered_ms != renewal.unanswered[1]:
            raise ProtocolError("a short lease was granted that was not asked for")
        (generation, sent_at_ms), renewal.unanswered = renewal.unanswered, None
        if generation == self.generation:
            renewal.until_ms = sent_at_ms + DURATION_MS
        elif generation:
            renewal.request(self.generation)
        self._publish()

    def _publish(self) -> None:
        ends = (renewal.until_ms for renewal in self._renewals.values())
        self._serve_until(min([self._lost_until_ms, *ends]))
