"""Links each delivery to its settlement, and says in plain words what went wrong."""

import itertools
from collections import Counter
from collections.abc import Hashable
from typing import Final, NamedTuple

from parleymq.negotiation import Answer, Hello
from parleymq.stacks.model.ports.description import DeliveryRange

from .events import Finding, Peers, TraceEvent

STARVED_SECONDS: Final = 2.0
OVERDUE_SECONDS: Final = 5.0
MAX_FINDINGS: Final = 1000
MAX_PENDING: Final = 200_000
"""How many unsettled deliveries are remembered, over all connections."""


class _EventRef(NamedTuple):
    """The few fields of an event that a later finding or settlement needs."""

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
        """The number of connections of which some bytes are missing or unreadable."""
        self.pending = 0
        self.has_overflowed = False

    def add(self, finding: Finding) -> None:
        if len(self.found) < MAX_FINDINGS:
            self.found.append(finding)
        else:
            self.left_out += 1


class ConnectionChecker:
    """Follows one connection's credit and settlements, and reports its problems."""

    def __init__(self, findings: Findings, peers: Peers) -> None:
        self._findings = findings
        self._peers = peers
        self._pending: dict[Hashable, dict[int, _EventRef]] = {}
        self._without_credit: dict[tuple[str, str], _EventRef] = {}
        self._starved: set[tuple[str, str]] = set()
        self._is_complete = True
        self._is_closed = False

    def see(self, event: TraceEvent) -> None:
        description = event.description
        if event.is_mark:
            # What is missing may hold the credit or the settlement.
            self._is_complete &= description.name in ("incomplete", "skipped")
            return
        if description.sends:
            self._send(event, description.sends)
        if description.settles:
            self._settle(event, description.settles)
        if description.credit is not None or description.credit_waived:
            key = (description.session, description.link)
            if description.credit_waived or description.credit:
                self._end_credit_wait(key, event.time)
            elif key not in self._without_credit:
                self._without_credit[key] = _ref(event)
        if description.ends:
            self._end(event)
        if description.refusal:
            self._report(
                "refused-hello", _ref(event), f"The hello was refused: {description.refusal}."
            )

    def agreed(self, event: TraceEvent, hello: Hello, answer: Answer) -> None:
        for side, other, versions in (
            ("client", "server", answer.served),
            ("server", "client", hello.versions),
        ):
            if 0 < answer.version < max(versions, default=0):
                text = (
                    f"The {side} is held on {hello.family} {answer.version}, though the {other} "
                    f"has {max(versions)}. It is an older release, or is pinned."
                )
                self._report("old-version", _ref(event), text)

    def finish(self, time: float, is_closed: bool) -> None:
        for key in list(self._without_credit):
            self._end_credit_wait(key, time)
        is_closed |= self._is_closed
        self._findings.unchecked += not self._is_complete
        counts: Counter[str] = Counter()
        firsts: dict[str, _EventRef] = {}
        for pending in self._pending.values():
            self._findings.pending -= len(pending)
            for ref in pending.values():
                if ref.owed and (is_closed or time - ref.time >= OVERDUE_SECONDS):
                    where = ref.link or ref.session
                    counts[where] += 1
                    firsts.setdefault(where, ref)
        self._pending = {}
        for where, count in counts.items() if self._is_complete else ():
            what = (
                f"1 delivery on {where} was"
                if count == 1
                else f"{count} deliveries on {where} were"
            )
            until = "the connection ended" if is_closed else "the capture ended"
            self._report("never-settled", firsts[where], f"{what} never settled before {until}.")

    def _send(self, event: TraceEvent, sent: DeliveryRange) -> None:
        findings, count = self._findings, sent.last - sent.first + 1
        if findings.pending + count > MAX_PENDING:
            findings.has_overflowed = True
            return
        pending = self._pending.setdefault(sent.series, {})
        if sent.first in pending:
            # The numbering has begun again, so what was pending will never be settled.
            self._pending[sent.series, event.index] = pending
            pending = self._pending[sent.series] = {}
        ref = _ref(event)
        for number in range(sent.first, sent.last + 1):
            pending[number] = ref
        findings.pending += count

    def _settle(self, event: TraceEvent, settled: DeliveryRange) -> None:
        pending = self._pending.get(settled.series, {})
        if settled.last - settled.first < len(pending):
            numbers = [n for n in range(settled.first, settled.last + 1) if n in pending]
        else:
            earlier = itertools.takewhile(lambda number: number <= settled.last, pending)
            numbers = [number for number in earlier if number >= settled.first]
        self._findings.pending -= len(numbers)
        previous = None
        for number in numbers:
            ref = pending.pop(number)
            if ref is not previous:
                event.settled.append((ref.index_in_trace, ref.packet, event.time - ref.time))
            previous = ref

    def _end(self, event: TraceEvent) -> None:
        description = event.description
        self._is_closed |= description.ends == "connection"
        ended = (description.session, description.link)[
            : ("connection", "session", "link").index(description.ends)
        ]
        for key in [key for key in self._without_credit if key[: len(ended)] == ended]:
            self._end_credit_wait(key, event.time)
        if description.error:
            what = ended[-1] if ended else "the connection"
            text = f"The {'client' if event.up else 'server'} closed {what} with an error: "
            self._report("error-on-close", _ref(event), text + description.error[:400])

    def _end_credit_wait(self, key: tuple[str, str], time: float) -> None:
        """Note that a link no longer waits for credit, and report a long wait once."""
        ref = self._without_credit.pop(key, None)
        if ref is None or key in self._starved or not self._is_complete:
            return
        if (seconds := time - ref.time) >= STARVED_SECONDS:
            self._starved.add(key)
            text = f"The receiver left {ref.link} without credit for {seconds:.1f} s, "
            self._report("starved", ref, text + "so nothing could be sent on it.")

    def _report(self, kind: str, ref: _EventRef, text: str) -> None:
        peers = self._peers
        self._findings.add(
            Finding(kind, text, peers.number, peers.stack, ref.packet, ref.index_in_trace)
        )


def _ref(event: TraceEvent) -> _EventRef:
    description = event.description
    return _EventRef(
        event.index,
        event.packet,
        event.time,
        description.session,
        description.link,
        description.owed,
    )
