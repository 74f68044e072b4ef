# parleymq: compiled
"""Empties one backlog queue towards its router.

A message is bound to a neighbour before it is sent, and the binding is saved as a run of ids in
the commit that holds the message. So forwarding costs no sync of its own, and after a crash each
message goes again to the one neighbour that may have it, which knows it for a duplicate.
"""

from __future__ import annotations

import functools
import secrets
from typing import Any, Final

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.broker import UNSEEN, Consumer, Subscription
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.smqpr.engine.node import Node
from parleymq.stacks.smqpr.engine.outgoing_stream import OutgoingStream
from parleymq.swiftlets.kernel.turn import CallbackTask
from parleymq.swiftlets.queues.consumers.subscription import Subscriptions
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue

from .dead_letters import dead_letter
from .departure import Departure
from .stamps import Stamp

BOUND_KIND: Final = "routing.bound"
_OPTIONS: Final = Consume(name="routing", exclusive=True, timeout_ms=0)


class Leg:
    """The messages that are bound to one neighbour."""

    def __init__(self, neighbour: str, epoch: int, outflow: OutgoingStream, restored: bool) -> None:
        self.neighbour = neighbour
        self.epoch = epoch
        self.outflow = outflow
        self.restored = restored
        """From before a restart. It takes no more, since ids that were not synced come again."""
        self.recalls = 0
        self.syncs = 0


class Run:
    """The ids after the previous run's, up to `last_id`, belong to this leg."""

    def __init__(self, leg: Leg, last_id: int) -> None:
        self.leg = leg
        self.last_id = last_id


class Backlog(Consumer):
    def __init__(
        self, host: VirtualHost, queue: Queue, router: str, topics: bool, node: Node
    ) -> None:
        self.host = host
        self.queue = queue
        self.router = router
        self.topics = topics
        self.legs: dict[str, Leg] = {}
        self.stopped = False
        self._node = node
        self._turn = host.turn
        self._store = host.store
        self._departure = Departure(node.name, host.resources.watermarks.floor)
        self._current: Leg | None = None
        self._runs: list[Run] = []
        self._restoring = False
        self._last_id = 0
        self._took = False
        self._took_durable = False
        self._must_steer = True
        self._strays: list[tuple[Message, Message, str]] = []
        self._task = CallbackTask(self._end_turn)
        self._siblings = Subscriptions(host.resources, self.cancelled)
        self._subscription = queue.subscribe(self, _OPTIONS, None, self._siblings)

    def start(self) -> None:
        self._subscription.attach()
        self._restore()
        self.steer()

    def steer(self) -> None:
        """Look at the routes and links again, at the end of this turn."""
        self._must_steer = True
        self._turn.schedule(self._task)

    def give_up_on(self, neighbour: str) -> None:
        """Let what is bound to a neighbour go another way, though that one may have it."""
        if neighbour in self.legs:
            outflow = self.legs[neighbour].outflow
            for copy in outflow.in_doubt():
                copy.may_repeat = True
            self._send_anew(*outflow.abandon())
            self.steer()

    def wants(self) -> bool:
        leg = self._current
        return leg is not None and not leg.outflow.held and leg.outflow.has_room()

    def deliver(self, message: Message, subscription: Subscription) -> None:
        leg = self._bound_leg(message.id) if self._restoring else self._current
        if leg is None or message.id <= self._last_id:
            # Someone had borrowed it from the queue. Its old id would look like a duplicate's.
            self._strays.append((message, message.copy(), ""))
        else:
            try:
                leg.outflow.add(message, self._departure.copy_of(message))
            except ParleyError as error:
                problem = f"its reply_to cannot cross routers: {error}"
                self._strays.append((message, message.copy(), problem))
            self._last_id = message.id
            self._took = True
            self._took_durable = self._took_durable or message.durable
        if not self._task.scheduled:
            self._turn.schedule(self._task)

    def cancelled(self, error: ParleyError) -> None:
        self.stopped = True
        self._current = None
        self._subscription.cancel()
        for leg in list(self.legs.values()):
            self._give_back(leg.outflow.abandon()[0])
            self._remove(leg)
        # All of these lead back here, which would be reference cycles. A scheduled task still runs.
        self._runs, self._task = [], CallbackTask(lambda: None)
        self._siblings.report_failures_to(lambda error: None)

    def _restore(self) -> None:
        for neighbour, epoch, last_id in self._store.get(BOUND_KIND, str(self.queue.number)) or []:
            leg = self.legs.get(neighbour) or self._add_leg(neighbour, epoch, True)
            self._runs.append(Run(leg, last_id))
        self._restoring = True
        try:
            while self._runs and self._last_id < self._runs[-1].last_id:
                if not self._subscription.pull():
                    break
                if self._strays and not self._strays[-1][2]:
                    self._give_back([self._strays.pop()[0]])
                    break
        except ParleyError:
            # The queue is damaged. It has logged that, and cancelled this consumer.
            return
        finally:
            self._restoring = self._took = self._took_durable = False
        for leg in self.legs.values():
            leg.outflow.sent_id = self._last_id
            self._store.touch()
            self._release_after_sync(leg)

    def _bound_leg(self, id: int) -> Leg | None:
        for run in self._runs:
            if id <= run.last_id:
                return run.leg
        return None

    def _end_turn(self) -> None:
        strays, self._strays = self._strays, []
        for original, copy, problem in strays:
            if problem:
                dead_letter(self.host, copy, problem)
                self._subscription.ack(original)
            else:
                self._send_anew([original], [copy])
        if self._must_steer and not self.stopped:
            self._steer()
        leg = self._current
        if self._took and leg is not None:
            self._bind(leg)
        self._took = self._took_durable = False

    def _bind(self, leg: Leg) -> None:
        if self._took_durable:
            if not self._runs or self._runs[-1].leg is not leg:
                self._runs.append(Run(leg, 0))
            self._runs[-1].last_id = self._last_id
            self._save_runs()
        if self._took_durable or leg.syncs:
            self._release_after_sync(leg)
        else:
            leg.outflow.safe_id = self._last_id
            leg.outflow.pump()

    def _release_after_sync(self, leg: Leg) -> None:
        leg.syncs += 1
        self._store.after_sync(functools.partial(_synced, leg, leg.recalls, self._last_id))

    def _save_runs(self) -> None:
        self._runs = [
            run
            for run in self._runs
            if run.leg.outflow.count() and run.leg.outflow.first_id() <= run.last_id
        ]
        saved = [[run.leg.neighbour, run.leg.epoch, run.last_id] for run in self._runs]
        self._store.put(BOUND_KIND, str(self.queue.number), saved)

    def _steer(self) -> None:
        self._must_steer = False
        via = self._node.towards(self.router)
        name = "" if via is None else via.peer.name
        if self._current is not None and self._current.neighbour != name:
            self._recall(self._current)
        for leg in list(self.legs.values()):
            if leg.outflow.held or leg.outflow.link is None:
                self._give_back(leg.outflow.take_expired(self._turn.now_ms()))
            if leg.outflow.held and name and leg.neighbour != name:
                self._send_anew(*_recalled(leg.outflow))
            if not leg.outflow.count() and leg is not self._current:
                self._remove(leg)
        if name:
            chosen = self.legs.get(name) or self._add_leg(name, secrets.randbits(60), False)
            self._current = None if chosen.restored else chosen
        for leg in self.legs.values():
            if leg.outflow.link is None and leg.neighbour in self._node.neighbours:
                _stamp_as_resent(leg.outflow.in_doubt())
                self._node.neighbours[leg.neighbour].streams.attach(leg.outflow)
        self._subscription.wake()

    def _recall(self, leg: Leg) -> None:
        """What was not sent goes back to the head of the queue, and so keeps its order."""
        self._current = None
        self._took = False
        leg.recalls += 1
        unsent = _recalled(leg.outflow)[0]
        if unsent:
            self._last_id = unsent[0].id - 1
            self._give_back(unsent)
            if self._runs and self._runs[-1].last_id > self._last_id:
                self._runs[-1].last_id = self._last_id
                self._save_runs()

    def _add_leg(self, neighbour: str, epoch: int, restored: bool) -> Leg:
        opening: dict[str, Any] = {"vhost": self.host.name, "router": self.router}
        opening.update(topics=self.topics, epoch=epoch)
        settled = functools.partial(self._settled, neighbour)
        outflow = OutgoingStream(opening, settled, self.host.resources.clock_steps.adjust)
        leg = self.legs[neighbour] = Leg(neighbour, epoch, outflow, restored)
        return leg

    def _remove(self, leg: Leg) -> None:
        if leg.outflow.link is not None:
            self._node.neighbours[leg.neighbour].streams.end(leg.outflow)
        del self.legs[leg.neighbour]

    def _settled(self, neighbour: str, messages: list[Message]) -> None:
        for message in messages:
            self._subscription.ack(message)
        leg = self.legs[neighbour]
        if leg is self._current:
            self._subscription.wake()
        elif messages and not leg.outflow.count():
            self.steer()

    def _give_back(self, messages: list[Message]) -> None:
        for message in messages:
            self._subscription.release(message, UNSEEN)

    def _send_anew(self, originals: list[Message], copies: list[Message]) -> None:
        """They join the tail of the queue with new ids, which bind them to nobody."""
        for index, copy in enumerate(copies):
            self.host.shared.enqueuer.send_confirmed([self.queue], copy)
            self._subscription.ack(originals[index])


def _stamp_as_resent(copies: list[Message]) -> None:
    stamped = {extra: Stamp(extra).as_resent() for extra in {copy.extra for copy in copies}}
    for copy in copies:
        copy.extra = stamped[copy.extra]


def _recalled(outflow: OutgoingStream) -> tuple[list[Message], list[Message]]:
    """A neighbour that holds a resent message back may have delivered it, and lost the record."""
    originals, copies = outflow.recall()
    resent = {extra for extra in {copy.extra for copy in copies} if Stamp(extra).resent}
    for index, copy in enumerate(copies):
        if copy.extra in resent:
            originals[index].may_repeat = copy.may_repeat = True
    return originals, copies


def _synced(leg: Leg, recalls: int, last_id: int) -> None:
    leg.syncs -= 1
    # After a recall, a later commit may bind these ids to another neighbour.
    if leg.recalls == recalls:
        leg.outflow.safe_id = last_id
        leg.outflow.pump()
