"""One shovel: keeps each of its ends open, whatever happens to the other."""

import asyncio
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.errors import (
    LimitExceeded,
    NotFound,
    ParleyError,
    PreconditionFailed,
    ProtocolError,
    error_from,
)
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import DeclareQueue, QueueStatus
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.clock import Timer
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .definition import QUEUE_LENGTH, Definition, locations
from .ends import DestinationEnd, ShovelEnd, SourceEnd
from .local import LocalDestination, LocalSource
from .lossless import Admission
from .pump import Pump
from .remote import RemoteDestination, RemoteSource
from .rewriting import Rewriter, rewrites
from .stream_position import StreamPosition
from .validator import Validator, delivery_count_of

log = limited_log("shovel")

_TICK_MS: Final = 500
_POLL_MS: Final = 10
_FIRST_RETRY_MS: Final = 100
_STOP_GRACE_MS: Final = 3000
_MOST_DELIVERIES: Final = 10
"""This is half of the delivery limit that a quorum queue has by default."""
_MESSAGE_ERRORS: Final = (LimitExceeded, PreconditionFailed, ProtocolError)


class _Attempts:
    """The attempts to open one end, and the error that ended the last."""

    def __init__(self) -> None:
        self.count = 0
        self.in_a_row = 0
        self.error: ParleyError | None = None
        self.timer: Timer | None = None

    def failed(self, error: ParleyError) -> None:
        # The error itself would keep the end that failed alive, through its traceback.
        self.error = error_from(error.code, str(error))

    def succeeded(self) -> None:
        self.in_a_row, self.error = 0, None


class Shovel:
    def __init__(
        self, kernel: Kernel, definition: Definition, on_moved: Callable[["Shovel", int], None]
    ) -> None:
        """Raises a ParleyError for a bad definition. It does nothing until `start`."""
        self.definition = definition
        self.source, self.destination = locations(definition, kernel.registry)
        by = kernel.get(BrokerSwiftlet).global_parameters.cluster_name()
        ends = (self.source, self.destination)
        self._rewriter = Rewriter(definition, ends, by) if rewrites(definition) else None
        self.quota = int(definition.delete_after) if definition.delete_after.isdigit() else None
        """How many messages it is to move, once that is known."""
        self.since_ms = kernel.turn.now_ms()
        self.admission = Admission(kernel, definition) if definition.lossless else None
        admit = None if self.admission is None else self.admission.admit
        self.pump = Pump(kernel.budgets.memory.shovels, admit)
        self.position = StreamPosition(definition, self.source)
        self.source_status: QueueStatus | None = None
        self.left_at_source = 0
        """How many messages stay unacknowledged, since a broker on their way cannot take them."""
        self.stopped = asyncio.Event()
        self._kernel = kernel
        self._turn = kernel.turn
        self._on_moved = on_moved
        max_bytes = kernel.get(NetSwiftlet).settings.max_message_bytes
        self._validator = Validator(max_bytes, definition.trust_user_id)
        self._from: SourceEnd | None = None
        self._to: DestinationEnd | None = None
        self._attempts = {"source": _Attempts(), "destination": _Attempts()}
        self._left_because = ""
        self._refusing = False
        self._source_is_empty = False
        self._has_given_up = False
        self._has_terminated = False
        self._most_deliveries = 0
        self._polls_left = 0
        self._running = False
        self._due = False
        self._ticker: Timer | None = None

    @property
    def state(self) -> str:
        if self.definition.paused:
            return "paused"
        if self._has_terminated:
            return "terminated"
        if self._from and self._from.is_open and self._to and self._to.is_open:
            return "running"
        return "retrying" if self.problem else "starting"

    @property
    def problem(self) -> str:
        errors = [f"{end}: {each.error}" for end, each in self._attempts.items() if each.error]
        if self._refusing:
            errors.append("destination: it refuses messages; is a queue full?")
        if isinstance(self._to, LocalDestination) and self._has_more():
            obstacle = "" if self.admission is None else self.admission.obstacle()
            obstacle = obstacle or self._kernel.get(StoreSwiftlet).space.reason
            errors += [f"it waits, since {obstacle}"] if obstacle else []
        if self.left_at_source:
            errors.append(f"{self.left_at_source} left at the source: {self._left_because}")
        if self._has_given_up:
            errors.append("it has stopped to save their deliveries; pause and resume it to go on")
        return "; ".join(errors)

    @property
    def drained(self) -> bool:
        """Whether the source had nothing ready when last asked, and nothing has come since."""
        return (
            self._source_is_empty
            and self.state == "running"
            and not self.pump.count() + self.left_at_source
        )

    @property
    def is_done(self) -> bool:
        """Whether it has moved all that it was to, or its time is up, and so should be deleted."""
        if 0 < self.definition.delete_after_seconds * 1000 <= self._turn.now_ms() - self.since_ms:
            return True
        return self.quota is not None and self.pump.moved >= self.quota

    def start(self) -> None:
        if not self.definition.paused:
            self._running = True
            self._ticker = self._turn.every(_TICK_MS, self._tick)
            self._open_destination()

    def stop(self) -> None:
        """Stop, after waiting for the confirms in flight, so that nothing is sent twice."""
        self._running = False
        for timer in (self._ticker, *(each.timer for each in self._attempts.values())):
            if timer is not None:
                timer.cancel()
        if self.pump.awaits_confirms():
            self._turn.call_later(_STOP_GRACE_MS, self._close)
        else:
            self._close()

    # What its ends report.

    def delivered(self, receipt: Any, message: Message) -> None:
        assert self._from is not None
        self._source_is_empty = False
        if self.quota is not None and self.pump.moved + self.pump.count() >= self.quota:
            # It goes back to its queue when the shovel ends.
            return
        is_repeat, message = message.deliveries > 0, message.copy()
        if self.source.url is not None:
            # It may have been passed on before, by a run whose acknowledgement was lost.
            message.may_repeat = is_repeat
            try:
                if is_repeat:
                    self._most_deliveries = max(self._most_deliveries, delivery_count_of(message))
                self._validator.validate(message)
            except ParleyError as error:
                self._leave_message(error)
                return
        if self._rewriter is not None:
            try:
                message = self._rewriter.rewrite(message, self._turn.now_ms())
            except ParleyError as error:
                self._leave_message(error)
                return
        self.pump.add((self._from, receipt, message))
        if self.pump.is_full():
            self._from.throttle(True)
        self._send_soon()

    def inspected(self, status: QueueStatus) -> None:
        self.source_status = status
        if self.quota is None and self.definition.delete_after == QUEUE_LENGTH:
            self.quota = status.messages
        self._source_is_empty = not status.messages
        if self.admission is not None and not self._has_more():
            # Somebody else has taken the message that had to wait, or it has expired.
            self.admission.forget_next()
        self._attempts["source"].succeeded()

    def writable(self) -> None:
        self._send_soon()

    def confirmed(self, first: int, last: int, accepted: bool) -> None:
        self._limit_source()
        self.pump.confirm(first, last, accepted)
        self._on_moved(self, last - first + 1 if accepted else 0)
        self._polls_left = _TICK_MS // _POLL_MS
        self._refusing = not accepted or bool(self.pump.refused)
        self._attempts["destination"].succeeded()
        self._send_soon()
        if not self._running and not self.pump.awaits_confirms():
            self._close()

    def failed(self, end: ShovelEnd, error: ParleyError) -> None:
        if end is self._from:
            gives_up = isinstance(error, PreconditionFailed) and self._retry_could_lose()
            self._from, self.source_status, self._source_is_empty = None, None, False
            end.close()
            self.position.failed(error)
            self.pump.drop_orphans()
            if gives_up:
                self._attempts["source"].failed(error)
                self._has_given_up = True
                return
            self.left_at_source = self._most_deliveries = 0
            self._retry("source", error, self._open_source)
        elif end is self._to:
            self._to = None
            end.close()
            culprit = self.pump.find_culprit() if isinstance(error, _MESSAGE_ERRORS) else None
            if culprit is not None and culprit[0].is_open:
                self._leave_message(error)
            self.pump.destination_lost()
            self._retry("destination", error, self._open_destination)
            if not self._running:
                self._close()

    def _retry_could_lose(self) -> bool:
        """Return whether reconnecting could use up the deliveries of a held message.

        The source has ended deliveries that were held too long, and may count each attempt.
        """
        if self.definition.lossless:
            return self.left_at_source > 0
        return self._most_deliveries >= _MOST_DELIVERIES and (
            self.left_at_source > 0 or self.pump.has_waiting()
        )

    def _has_more(self) -> bool:
        return not self._source_is_empty or self.pump.has_waiting()

    def _limit_source(self) -> None:
        if self.admission is not None and self._from is not None and self._from.is_open:
            may_take = self._running and self._to is not None and self._to.can_publish()
            self._from.limit(self.admission.room() if may_take else 0)

    def _leave_message(self, error: ParleyError) -> None:
        self.left_at_source += 1
        self._left_because = str(error)
        log.warning("shovel %r leaves a message: %r", self.definition.name, str(error))

    def _open_destination(self) -> None:
        attempts = self._attempts["destination"]
        try:
            if self.admission is not None and self.admission.queue() is None:
                raise NotFound(self.admission.obstacle())
            if self.destination.url is None:
                self._to = LocalDestination(self._kernel, self.definition, self)
                self._send_soon()
            else:
                self._to = RemoteDestination(
                    self._kernel,
                    self.destination,
                    self,
                    attempts.count,
                    self._missing("destination"),
                )
        except ParleyError as error:
            self._retry("destination", error, self._open_destination)

    def _open_source(self) -> None:
        """Open the source, unless its messages would have nowhere to go."""
        attempts = self._attempts["source"]
        if self._from or attempts.timer or self._has_given_up:
            return
        if self._to is None or not self._to.can_publish():
            return
        try:
            if self.source.url is None:
                self._from = LocalSource(self._kernel, self.definition, self)
            else:
                self._from = RemoteSource(
                    self._kernel,
                    self.source,
                    self,
                    attempts.count,
                    self.definition,
                    self._missing("source"),
                    self.position,
                )
        except ParleyError as error:
            self._retry("source", error, self._open_source)

    def _missing(self, end: str) -> DeclareQueue | None:
        """Return the queue to declare on another broker, if the last attempt did not find it."""
        if not (
            isinstance(self._attempts[end].error, NotFound) and self.definition.may_declare(end)
        ):
            return None
        name, arguments = (getattr(self.definition, f"{end}_queue{s}") for s in ("", "_arguments"))
        return DeclareQueue(name=name, arguments=arguments)

    def _retry(self, end: str, error: ParleyError, reopen: Callable[[], None]) -> None:
        attempts = self._attempts[end]
        if not self._running:
            return
        if str(error) != str(attempts.error):
            log.warning("shovel %r has no %s: %r", self.definition.name, end, str(error))
        delay_ms = min(_FIRST_RETRY_MS << min(attempts.in_a_row, 20), self.definition.retry_ms)
        attempts.failed(error)
        if not self.definition.retry_ms and (attempts.in_a_row or self._missing(end) is None):
            self._has_terminated = True
            self.stop()
            return
        attempts.count += not isinstance(error, NotFound)
        attempts.in_a_row += 1

        def again() -> None:
            attempts.timer = None
            reopen()

        attempts.timer = self._turn.call_later(delay_ms, again)

    def _send_soon(self, delay_ms: int = 0) -> None:
        # It gets a turn of its own, or shovels that form a ring would never let the turn end.
        if not self._due:
            self._due = True
            self._turn.call_later(delay_ms, self._send)

    def _send(self) -> None:
        self._due = False
        if not self._running or self._to is None or not self._to.is_open:
            return
        self._open_source()
        try:
            self.pump.send(self._to)
        except ParleyError as error:
            self.failed(self._to, error)
        if self._from is not None and self._from.is_open and not self.pump.is_full():
            self._from.throttle(False)
        self._limit_source()
        if self.admission is not None and self._polls_left and not self.admission.room():
            # A consumer that has just made room is likely to make more before the next tick.
            self._polls_left -= 1
            self._send_soon(_POLL_MS)

    def _tick(self) -> None:
        if not self.pump.count() + self.left_at_source:
            self._most_deliveries = 0
        if self._to is not None and self._to.is_open and not self.pump.count():
            self._attempts["destination"].succeeded()
            self._refusing = False
        if self._from is not None and self._from.is_open:
            if not self.source.terminus.queue:
                self._attempts["source"].succeeded()
            self._from.inspect()
        self.pump.retry_refused()
        self._send()

    def _close(self) -> None:
        ends, self._from, self._to = (self._from, self._to), None, None
        for end in ends:
            if end is not None:
                end.close()
        # What the pump still holds leads back here through its source, which will deliver it again.
        self.pump.destination_lost()
        self.stopped.set()
