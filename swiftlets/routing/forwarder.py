# parleymq: compiled
"""Forwards the messages of one backlog queue towards its router.

A message is assigned to a neighbour before it is sent, and the assignment is saved as a run of ids
in the commit that holds the message. So forwarding costs no sync of its own, and after a crash
each message goes again to the one neighbour that may have it, which recognises a duplicate by its
id.
"""

from __future__ import annotations

import functools
import secrets
from typing import Any, Final

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import UNSEEN, Consumer, Subscription
from parleymq.stacks.smqpr.engine.node import Node
from parleymq.stacks.smqpr.engine.outgoing_stream import OutgoingStream
from parleymq.swiftlets.kernel.turn import CallbackTask
from parleymq.swiftlets.queues.consumers.subscription import Subscriptions
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue

from .copier import OutgoingCopier
from .dead_letters import dead_letter
from .stamps import Stamp

ASSIGNMENTS_KIND: Final = "routing.bound"
_OPTIONS: Final = Consume(name="routing", exclusive=True, timeout_ms=0)


class NextHop:
    """One neighbour, and the stream of the messages that are assigned to it."""

    def __init__(
        self, neighbour: str, epoch: int, outgoing: OutgoingStream, restored: bool
    ) -> None:
        self.neighbour = neighbour
        self.epoch = epoch
        self.outgoing = outgoing
        self.restored = restored
        """Whether it predates a restart, and so takes no more: unsynced ids are used again."""
        self.recalls = 0
        """How often its unsent messages were put back in the queue."""
        self.syncs = 0
        """How many syncs its messages wait for."""


class AssignedRun:
    """The ids after the previous run's, up to `last_id`, are assigned to this next hop."""

    def __init__(self, hop: NextHop, last_id: int) -> None:
        self.hop = hop
        self.last_id = last_id


class Forwarder(Consumer):
    """The consumer of a backlog queue, which hands each message to the current next hop."""

    def __init__(
        self, host: VirtualHost, queue: Queue, router: str, topics: bool, node: Node
    ) -> None:
        self.host = host
        self.queue = queue
        self.router = router
        self.topics = topics
        self.next_hops: dict[str, NextHop] = {}
        self.stopped = False
        self._node = node
        self._turn = host.turn
        self._store = host.store
        self._copier = OutgoingCopier(node.name, host.resources.watermarks.floor)
        self._current: NextHop | None = None
        self._runs: list[AssignedRun] = []
        self._restoring = False
        self._last_id = 0
        self._took = False
        self._took_durable = False
        self._must_reroute = True
        self._diverted: list[tuple[Message, Message, str]] = []
        """Originals and copies to dead-letter with a problem or, without one, to enqueue anew."""
        self._task = CallbackTask(self._end_turn)
        self._siblings = Subscriptions(host.resources, self.cancelled)
        self._subscription = queue.subscribe(self, _OPTIONS, None, self._siblings)

    def start(self) -> None:
        self._subscription.attach()
        self._restore()
        self.reroute()

    def reroute(self) -> None:
        """Look at the routes and links again, at the end of this turn."""
        self._must_reroute = True
        self._turn.schedule(self._task)

    def give_up_on(self, neighbour: str) -> None:
        """Let the messages assigned to a neighbour go another way, though it may have them."""
        if neighbour in self.next_hops:
            outgoing = self.next_hops[neighbour].outgoing
            for copy in outgoing.in_doubt():
                copy.may_repeat = True
            self._send_anew(*outgoing.abandon())
            self.reroute()

    def wants(self) -> bool:
        hop = self._current
        return hop is not None and not hop.outgoing.held and hop.outgoing.has_room()

    def deliver(self, message: Message, subscription: Subscription) -> None:
        hop = self._assigned_hop(message.id) if self._restoring else self._current
        if hop is None or message.id <= self._last_id:
            # Something else had taken it and put it back. Its old id would look like a duplicate's.
            self._diverted.append((message, message.copy(), ""))
        else:
            try:
                hop.outgoing.add(message, self._copier.copy_of(message))
            except ParleyError as error:
                problem = f"its reply_to cannot cross routers: {error}"
                self._diverted.append((message, message.copy(), problem))
            self._last_id = message.id
            self._took = True
            self._took_durable = self._took_durable or message.durable
        if not self._task.scheduled:
            self._turn.schedule(self._task)

    def cancelled(self, error: ParleyError) -> None:
        self.stopped = True
        self._current = None
        self._subscription.cancel()
        for hop in list(self.next_hops.values()):
            self._give_back(hop.outgoing.abandon()[0])
            self._remove(hop)
        # All of these lead back here, which would be reference cycles. A scheduled task still runs.
        self._runs, self._task = [], CallbackTask(lambda: None)
        self._siblings.report_failures_to(lambda error: None)

    def _restore(self) -> None:
        for neighbour, epoch, last_id in (
            self._store.get(ASSIGNMENTS_KIND, str(self.queue.number)) or []
        ):
            hop = self.next_hops.get(neighbour) or self._add_hop(neighbour, epoch, True)
            self._runs.append(AssignedRun(hop, last_id))
        self._restoring = True
        try:
            while self._runs and self._last_id < self._runs[-1].last_id:
                if not self._subscription.pull():
                    break
                if self._diverted and not self._diverted[-1][2]:
                    self._give_back([self._diverted.pop()[0]])
                    break
        except ParleyError:
            # The queue is damaged. It has logged that, and cancelled this consumer.
            return
        finally:
            self._restoring = self._took = self._took_durable = False
        for hop in self.next_hops.values():
            hop.outgoing.sent_id = self._last_id
            self._store.touch()
            self._release_after_sync(hop)

    def _assigned_hop(self, id: int) -> NextHop | None:
        for run in self._runs:
            if id <= run.last_id:
                return run.hop
        return None

    def _end_turn(self) -> None:
        diverted, self._diverted = self._diverted, []
        for original, copy, problem in diverted:
            if problem:
                dead_letter(self.host, copy, problem)
                self._subscription.ack(original)
            else:
                self._send_anew([original], [copy])
        if self._must_reroute and not self.stopped:
            self._reroute()
        hop = self._current
        if self._took and hop is not None:
            self._assign(hop)
        self._took = self._took_durable = False

    def _assign(self, hop: NextHop) -> None:
        if self._took_durable:
            if not self._runs or self._runs[-1].hop is not hop:
                self._runs.append(AssignedRun(hop, 0))
            self._runs[-1].last_id = self._last_id
            self._save_runs()
        if self._took_durable or hop.syncs:
            self._release_after_sync(hop)
        else:
            hop.outgoing.safe_id = self._last_id
            hop.outgoing.pump()

    def _release_after_sync(self, hop: NextHop) -> None:
        hop.syncs += 1
        self._store.after_sync(functools.partial(_synced, hop, hop.recalls, self._last_id))

    def _save_runs(self) -> None:
        self._runs = [
            run
            for run in self._runs
            if run.hop.outgoing.count() and run.hop.outgoing.first_id() <= run.last_id
        ]
        saved = [[run.hop.neighbour, run.hop.epoch, run.last_id] for run in self._runs]
        self._store.put(ASSIGNMENTS_KIND, str(self.queue.number), saved)

    def _reroute(self) -> None:
        self._must_reroute = False
        via = self._node.towards(self.router)
        name = "" if via is None else via.peer.name
        if self._current is not None and self._current.neighbour != name:
            self._recall(self._current)
        for hop in list(self.next_hops.values()):
            if hop.outgoing.held or hop.outgoing.link is None:
                self._give_back(hop.outgoing.take_expired(self._turn.now_ms()))
            if hop.outgoing.held and name and hop.neighbour != name:
                self._send_anew(*_recalled(hop.outgoing))
            if not hop.outgoing.count() and hop is not self._current:
                self._remove(hop)
        if name:
            chosen = self.next_hops.get(name) or self._add_hop(name, secrets.randbits(60), False)
            self._current = None if chosen.restored else chosen
        for hop in self.next_hops.values():
            if hop.outgoing.link is None and hop.neighbour in self._node.neighbours:
                _stamp_as_resent(hop.outgoing.in_doubt())
                self._node.neighbours[hop.neighbour].streams.attach(hop.outgoing)
        self._subscription.wake()

    def _recall(self, hop: NextHop) -> None:
        """Put a next hop's unsent messages back at the head of the queue, in their order."""
        self._current = None
        self._took = False
        hop.recalls += 1
        unsent = _recalled(hop.outgoing)[0]
        if unsent:
            self._last_id = unsent[0].id - 1
            self._give_back(unsent)
            if self._runs and self._runs[-1].last_id > self._last_id:
                self._runs[-1].last_id = self._last_id
                self._save_runs()

    def _add_hop(self, neighbour: str, epoch: int, restored: bool) -> NextHop:
        opening: dict[str, Any] = {"vhost": self.host.name, "router": self.router}
        opening.update(topics=self.topics, epoch=epoch)
        settled = functools.partial(self._settled, neighbour)
        outgoing = OutgoingStream(opening, settled, self.host.resources.clock_steps.adjust)
        hop = self.next_hops[neighbour] = NextHop(neighbour, epoch, outgoing, restored)
        return hop

    def _remove(self, hop: NextHop) -> None:
        if hop.outgoing.link is not None:
            self._node.neighbours[hop.neighbour].streams.end(hop.outgoing)
        del self.next_hops[hop.neighbour]

    def _settled(self, neighbour: str, messages: list[Message]) -> None:
        for message in messages:
            self._subscription.ack(message)
        hop = self.next_hops[neighbour]
        if hop is self._current:
            self._subscription.wake()
        elif messages and not hop.outgoing.count():
            self.reroute()

    def _give_back(self, messages: list[Message]) -> None:
        for message in messages:
            self._subscription.release(message, UNSEEN)

    def _send_anew(self, originals: list[Message], copies: list[Message]) -> None:
        """Put messages at the tail of the queue with new ids, which are assigned to nobody."""
        for index, copy in enumerate(copies):
            self.host.shared.enqueuer.send_confirmed([self.queue], copy)
            self._subscription.ack(originals[index])


def _stamp_as_resent(copies: list[Message]) -> None:
    stamped = {extra: Stamp(extra).as_resent() for extra in {copy.extra for copy in copies}}
    for copy in copies:
        copy.extra = stamped[copy.extra]


def _recalled(outgoing: OutgoingStream) -> tuple[list[Message], list[Message]]:
    """Recall a stream's messages, and mark those that were resent as possible repeats.

    A neighbour that holds a resent message back may have delivered it, and lost the record.
    """
    originals, copies = outgoing.recall()
    resent = {extra for extra in {copy.extra for copy in copies} if Stamp(extra).resent}
    for index, copy in enumerate(copies):
        if copy.extra in resent:
            originals[index].may_repeat = copy.may_repeat = True
    return originals, copies


def _synced(hop: NextHop, recalls: int, last_id: int) -> None:
    hop.syncs -= 1
    # After a recall, a later commit may assign these ids to another neighbour.
    if hop.recalls == recalls:
        hop.outgoing.safe_id = last_id
        hop.outgoing.pump()
