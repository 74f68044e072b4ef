"""Links each delivery to its settlement, and says in plain words what went wrong."""

import itertools
from collections import Counter
from collections.abc import Hashable
from typing import Final, NamedTuple

from parleymq.negotiation import Answer, Hello
from parleymq.stacks.model.ports.description import Deliveries

from .events import Event, Finding, Peers

STARVED_SECONDS: Final = 2.0
OVERDUE_SECONDS: Final = 5.0
MAX_FINDINGS: Final = 1000
MAX_PENDING: Final = 200_000
"""Unsettled deliveries that are remembered, over all connections."""


class _Place(NamedTuple):
    """As little of an event as must be kept."""

    index_in_trace: int
    packet: int
    time: float
    session: str
    link: str
    owed: bool


class Findings:
    def __init__(self) -> None:
        self.found: list[Finding] = []
        self.left_out = 0
        self.unchecked = 0
        """Connections of which some bytes are missing or unreadable."""
        self.pending = 0
        self.has_overflowed = False

    def add(self, finding: Finding) -> None:
        if len(self.found) < MAX_FINDINGS:
            self.found.append(finding)
        else:
            self.left_out += 1


class Examiner:
    """Watches one connection."""

    def __init__(self, findings: Findings, peers: Peers) -> None:
        self._findings = findings
        self._peers = peers
        self._pending: dict[Hashable, dict[int, _Place]] = {}
        self._dry: dict[tuple[str, str], _Place] = {}
        self._starved: set[tuple[str, str]] = set()
        self._is_whole = True
        self._is_closed = False

    def see(self, event: Event) -> None:
        told = event.told
        if event.is_mark:
            # What is missing may hold the credit or the settlement.
            self._is_whole &= told.name in ("incomplete", "skipped")
            return
        if told.sends:
            self._send(event, told.sends)
        if told.settles:
            self._settle(event, told.settles)
        if told.credit is not None or told.credit_waived:
            key = (told.session, told.link)
            if told.credit_waived or told.credit:
                self._water(key, event.time)
            elif key not in self._dry:
                self._dry[key] = _place(event)
        if told.ends:
            self._end(event)
        if told.refusal:
            self._find("refused-hello", _place(event), f"The hello was refused: {told.refusal}.")

    def agreed(self, event: Event, hello: Hello, answer: Answer) -> None:
        for side, other, versions in (
            ("client", "server", answer.served),
            ("server", "client", hello.versions),
        ):
            if 0 < answer.version < max(versions, default=0):
                text = (
                    f"The {side} is held on {hello.family} {answer.version}, though the {other} "
                    f"has {max(versions)}. It is an older release, or is pinned."
                )
                self._find("old-version", _place(event), text)

    def finish(self, time: float, is_closed: bool) -> None:
        for key in list(self._dry):
            self._water(key, time)
        is_closed |= self._is_closed
        self._findings.unchecked += not self._is_whole
        counts: Counter[str] = Counter()
        firsts: dict[str, _Place] = {}
        for pending in self._pending.values():
            self._findings.pending -= len(pending)
            for place in pending.values():
                if place.owed and (is_closed or time - place.time >= OVERDUE_SECONDS):
                    where = place.link or place.session
                    counts[where] += 1
                    firsts.setdefault(where, place)
        self._pending = {}
        for where, count in counts.items() if self._is_whole else ():
            what = (
                f"1 delivery on {where} was"
                if count == 1
                else f"{count} deliveries on {where} were"
            )
            until = "the connection ended" if is_closed else "the capture ended"
            self._find("never-settled", firsts[where], f"{what} never settled before {until}.")

    def _send(self, event: Event, sent: Deliveries) -> None:
        findings, count = self._findings, sent.last - sent.first + 1
        if findings.pending + count > MAX_PENDING:
            findings.has_overflowed = True
            return
        pending = self._pending.setdefault(sent.series, {})
        if sent.first in pending:
            # The numbering has begun again, so what was pending will never be settled.
            self._pending[sent.series, event.index] = pending
            pending = self._pending[sent.series] = {}
        place = _place(event)
        for number in range(sent.first, sent.last + 1):
            pending[number] = place
        findings.pending += count

    def _settle(self, event: Event, settled: Deliveries) -> None:
        pending = self._pending.get(settled.series, {})
        if settled.last - settled.first < len(pending):
            numbers = [n for n in range(settled.first, settled.last + 1) if n in pending]
        else:
            earlier = itertools.takewhile(lambda number: number <= settled.last, pending)
            numbers = [number for number in earlier if number >= settled.first]
        self._findings.pending -= len(numbers)
        previous = None
        for number in numbers:
            place = pending.pop(number)
            if place is not previous:
                event.settled.append((place.index_in_trace, place.packet, event.time - place.time))
            previous = place

    def _end(self, event: Event) -> None:
        told = event.told
        self._is_closed |= told.ends == "connection"
        ended = (told.session, told.link)[: ("connection", "session", "link").index(told.ends)]
        for key in [key for key in self._dry if key[: len(ended)] == ended]:
            self._water(key, event.time)
        if told.error:
            what = ended[-1] if ended else "the connection"
            text = f"The {'client' if event.up else 'server'} closed {what} with an error: "
            self._find("error-on-close", _place(event), text + told.error[:400])

    def _water(self, key: tuple[str, str], time: float) -> None:
        place = self._dry.pop(key, None)
        if place is None or key in self._starved or not self._is_whole:
            return
        if (seconds := time - place.time) >= STARVED_SECONDS:
            self._starved.add(key)
            text = f"The receiver left {place.link} without credit for {seconds:.1f} s, "
            self._find("starved", place, text + "so nothing could be sent on it.")

    def _find(self, kind: str, place: _Place, text: str) -> None:
        peers = self._peers
        self._findings.add(
            Finding(kind, text, peers.number, peers.stack, place.packet, place.index_in_trace)
        )


def _place(event: Event) -> _Place:
    told = event.told
    return _Place(event.index, event.packet, event.time, told.session, told.link, told.owed)
