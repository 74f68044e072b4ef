"""Routes a message whose delay at a delaying exchange has ended."""

from parleymq.stacks.model.errors import Unsupported
from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.exchanges.delay_header import mark_as_waited
from parleymq.swiftlets.queues.exchanges.topology import Topology
from parleymq.swiftlets.queues.queue import DELAYED, Queue

from .dead_letters import routing_keys
from .enqueuer import Enqueuer
from .further_keys import split_by_further_keys


def route_delayed(
    topology: Topology, enqueuer: Enqueuer, delay_queue: Queue, message: Message
) -> None:
    exchange, due = topology.exchanges[delay_queue.name], message.copy()
    mark_as_waited(due)
    keys = routing_keys(due)
    try:
        queues = topology.walk(exchange, keys, due, exchange)
    except Unsupported:
        # The plugin of an exchange's type is missing, and may come back.
        enqueuer.retry_later(delay_queue, DELAYED, message)
        return
    if not queues:
        reason = "no binding matched when its delay ended"
        delay_queue.host.dead_letter(delay_queue, message, reason, "")
        return
    delay_queue.resources.store.charge_move(due)
    for to, part in split_by_further_keys(queues, due, keys[1:]):
        enqueuer.send_confirmed(to, part)
