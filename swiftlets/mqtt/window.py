# parleymq: compiled
"""Sends one session's messages, and takes their acknowledgements (sections 4.3, 4.4 and 4.9).

A persistent session saves which packet identifier each message has. A PUBLISH of QoS 2 leaves only
once that is on disk, and a PUBREL only once the message's removal is. So after any crash the
router sends again exactly what the client expects.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import UNSEEN, Subscription
from parleymq.stacks.mqtt.engine.conversion import Grant
from parleymq.stacks.mqtt.engine.packets import MAX_PACKET_ID, PUBACK, PUBCOMP, PUBREC
from parleymq.stacks.mqtt.engine.runs import Run
from parleymq.stacks.mqtt.engine.sender import Sender
from parleymq.swiftlets.kernel.turn import Task

from .context import Context
from .in_flight import AWAITING_PUBACK, AWAITING_PUBCOMP, AWAITING_PUBREC, Delivery, InFlight
from .saved import IN_FLIGHT, SavedSession

_MAX_SAVED: Final = 1024
"""A persistent session has no more in flight, since their identifiers are saved in every turn."""
_MAX_SAVED_SPAN: Final = 8 * _MAX_SAVED


class Window(Task):
    """As a task, it settles and saves at the end of a turn, for that turn's commit.

    A method that sends takes the message from the context's `publication`.
    """

    def __init__(self, context: Context, saved: SavedSession | None) -> None:
        super().__init__()
        self.sender: Sender | None = None
        self.count: i64 = 0
        """How many deliveries the client has yet to acknowledge on this connection."""
        self.on_room: Callable[[], None] | None = None
        """Whoever waits for room sets this. It is called at the end of a turn that has some."""
        self.resends: dict[int, int] | None = None
        """The packet identifier of each message that is yet to be sent again, by message id."""
        self._context: Final = context
        self._saved: Final = saved
        self._limit: i64 = 0
        self._max_span: Final[i64] = MAX_PACKET_ID if saved is None else _MAX_SAVED_SPAN
        self._in_flight: InFlight | None = None
        self._finished: list[tuple[Subscription, Message]] | None = None
        self._is_changed = False
        self._holding: Sender | None = None
        runs = None if saved is None else saved.get(IN_FLIGHT)
        if runs:
            self._flight().restore(runs)

    def open(self, sender: Sender) -> None:
        self.sender, self._limit = sender, sender.receive_maximum
        if self._saved is not None:
            self._limit = min(self._limit, _MAX_SAVED)
        if self._in_flight is not None:
            resends: dict[int, int] = {}
            for packet_id, delivery in self._in_flight.items():
                if delivery.awaits == PUBCOMP:
                    self.count += 1
                    self._release(sender, packet_id)
                else:
                    resends[delivery.message_id] = packet_id
            self.resends = resends or None

    def close(self) -> None:
        """The connection has ended, so its messages go back to their queues."""
        self.sender = self.resends = self.on_room = None
        self.count = 0
        self._settle_finished()
        in_flight = self._in_flight
        if in_flight is None:
            return
        if self._saved is None:
            self._in_flight = None
        for packet_id, delivery in in_flight.items():
            source, message = delivery.source, delivery.message
            if source is not None and message is not None:
                delivery.source = delivery.message = None
                source.release(message, UNSEEN)
                if not delivery.message_id:
                    in_flight.remove(packet_id)

    def forget(self) -> None:
        """The session has ended, so nothing more of it may be saved."""
        self._in_flight, self._is_changed = None, False

    def awaiting_pubrec(self) -> set[int]:
        """Return the ids of the queue's messages that were sent with QoS 2, and not answered."""
        items = [] if self._in_flight is None else self._in_flight.items()
        return {each.message_id for _, each in items if each.awaits == PUBREC}

    def has_room(self, qos: i64) -> bool:
        sender, in_flight = self.sender, self._in_flight
        if sender is None or not sender.has_room():
            return False
        if not qos or in_flight is None:
            return True
        is_spanned = in_flight.span() >= self._max_span and self.resends is None
        return self.count < self._limit and not is_spanned

    def room(self) -> i64:
        """Return how many more packet identifiers may be given."""
        in_flight = self._flight()
        return min(self._limit - self.count, self._max_span - in_flight.span())

    def takes_as_is(self, run: Run, grant: Grant) -> bool:
        return self.sender is not None and self.sender.is_due_as_is(run, grant)

    def send_run(self, run: Run, grant: Grant) -> None:
        """Like `send`, for each message of a run. The publication is their model."""
        sender, publication = self.sender, self._context.publication
        assert sender is not None
        if not sender.is_due_as_is(run, grant):
            for payload in run.payloads():
                publication.payload = payload
                self.send(grant, min(grant.qos, run.qos))
        elif run.qos:
            in_flight = self._flight()
            sender.forward(run, in_flight.next_id())
            in_flight.add_many(AWAITING_PUBACK if run.qos == 1 else AWAITING_PUBREC, run.count)
            self.count += run.count
        else:
            sender.forward(run, 0)

    def send(self, grant: Grant, qos: i64) -> None:
        """Send a message that will never be sent again, so that nothing of it is kept."""
        sender, publication = self.sender, self._context.publication
        assert sender is not None
        if not qos:
            sender.publish(publication, grant, 0, 0, False)
            return
        in_flight = self._flight()
        if sender.publish(publication, grant, qos, in_flight.next_id(), False):
            in_flight.add(AWAITING_PUBACK if qos == 1 else AWAITING_PUBREC)
            self.count += 1

    def send_unsettled(
        self, grant: Grant, qos: i64, message: Message, source: Subscription, is_own: bool
    ) -> None:
        """Send a message that stays unsettled in its queue: the session's own, or a shared one."""
        in_flight = self._flight()
        delivery = Delivery(PUBACK if qos == 1 else PUBREC, message.id if is_own else 0)
        if self._publish(grant, delivery, in_flight.next_id(), False):
            delivery.message, delivery.source = message, source
            in_flight.add(delivery)
            if is_own:
                self._changed()
        else:
            self.finish(message, source)

    def resend(self, grant: Grant, message: Message, source: Subscription) -> bool:
        """Send a message as it was sent before. Return False if it is a new one."""
        resends = self.resends
        assert resends is not None
        packet_id = resends.pop(message.id, 0)
        if not packet_id:
            self.end_resends()
            return False
        self.resends = resends or None
        delivery = self._flight().find(packet_id)
        assert delivery is not None
        if self._publish(grant, delivery, packet_id, True):
            delivery.message, delivery.source = message, source
        else:
            self._give_up(packet_id)
            self.finish(message, source)
        return True

    def end_resends(self) -> None:
        """What has not come from the queue by now has expired, or was removed from it."""
        resends, self.resends = self.resends, None
        if resends is not None:
            for packet_id in resends.values():
                self._give_up(packet_id)
            self.wake()

    def finish(self, message: Message, source: Subscription) -> None:
        """Settle a message at the end of the turn, since its queue is still delivering it."""
        if self._finished is None:
            self._finished = []
            self._context.turn.schedule(self)
        self._finished.append((source, message))

    def acknowledge(self, kind: i64, packet_id: i64, has_failed: bool) -> None:
        sender, in_flight = self.sender, self._in_flight
        if sender is None:
            return
        delivery = None if in_flight is None else in_flight.find(packet_id)
        if in_flight is None or delivery is None or delivery.awaits != kind:
            if kind == PUBREC and not has_failed:
                if delivery is not None and delivery.awaits == PUBCOMP:
                    self._release(sender, packet_id)
                else:
                    sender.release(packet_id, False)
            return
        source, message = delivery.source, delivery.message
        if source is not None and message is not None:
            source.ack(message)
        elif delivery.message_id:
            # It is yet to be sent again, and the client will then acknowledge it again.
            return
        if kind == PUBREC and not has_failed:
            in_flight.replace(packet_id, AWAITING_PUBCOMP)
            self._release(sender, packet_id)
        else:
            in_flight.remove(packet_id)
            self.count -= 1
        if self._saved is not None:
            self._changed()
        elif self.on_room is not None:
            self._context.turn.schedule(self)

    def wake(self) -> None:
        if self.on_room is not None:
            self._context.turn.schedule(self)

    def run(self) -> None:
        self._settle_finished()
        if self._is_changed and self._saved is not None:
            self._is_changed = False
            self._saved.put(IN_FLIGHT, self._flight().to_saved())
        holding, self._holding = self._holding, None
        if holding is not None:
            self._context.store.after_sync(lambda: self._synced(holding))
        on_room = self.on_room
        if on_room is not None and self.has_room(1):
            self.on_room = None
            on_room()

    def _publish(self, grant: Grant, delivery: Delivery, packet_id: i64, is_repeat: bool) -> bool:
        sender, qos = self.sender, 1 if delivery.awaits == PUBACK else 2
        assert sender is not None
        if qos == 2:
            self._hold(sender)
        is_sent = sender.publish(self._context.publication, grant, qos, packet_id, is_repeat)
        if is_sent:
            self.count += 1
        return is_sent

    def _give_up(self, packet_id: i64) -> None:
        """The client may hold an identifier of QoS 2, and would drop the next message with it."""
        sender, in_flight = self.sender, self._flight()
        delivery = in_flight.find(packet_id)
        assert sender is not None and delivery is not None
        if delivery.awaits == PUBACK:
            in_flight.remove(packet_id)
        else:
            in_flight.replace(packet_id, AWAITING_PUBCOMP)
            self.count += 1
            self._release(sender, packet_id)
        self._changed()

    def _release(self, sender: Sender, packet_id: i64) -> None:
        if self._saved is not None:
            self._hold(sender)
        sender.release(packet_id, True)

    def _hold(self, sender: Sender) -> None:
        """Keep back what is sent from now on, until this turn's commit is on disk."""
        if self._holding is not sender:
            self._holding = sender
            sender.hold()
            self._context.turn.schedule(self)

    def _synced(self, sender: Sender) -> None:
        sender.let_go()
        self.wake()

    def _changed(self) -> None:
        if not self._is_changed:
            self._is_changed = True
            self._context.turn.schedule(self)

    def _settle_finished(self) -> None:
        finished, self._finished = self._finished, None
        if finished is not None:
            for source, message in finished:
                source.ack(message)

    def _flight(self) -> InFlight:
        in_flight = self._in_flight
        if in_flight is None:
            in_flight = self._in_flight = InFlight()
        return in_flight
