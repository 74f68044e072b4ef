"""The naming queue: it takes a request from a message, and sends the reply in another."""

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import LimitExceeded, ParleyError, PreconditionFailed
from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.formats.native.format import pack_properties
from parleymq.stacks.model.formats.view import View
from parleymq.stacks.model.message import NATIVE, Message, address_of
from parleymq.stacks.model.ports.publishing import ROUTED, Target
from parleymq.stacks.model.replies import NAMING_QUEUE
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.kernel.logs import limited_log

log: Final = limited_log("jndi")

MAX_REQUEST_BYTES: Final = 16 * 1024


class NamingTarget(Target):
    def __init__(self, client: BrokerClient, answer: Callable[[bytes], bytes]) -> None:
        super().__init__()
        self.address = address_of("", NAMING_QUEUE)
        self._client = client
        self._answer = answer

    def publish(self, message: Message) -> int:
        if len(message.body) > MAX_REQUEST_BYTES:
            raise LimitExceeded(f"a naming request is limited to {MAX_REQUEST_BYTES} bytes")
        request = describe(message)
        # Requests pass while publishers are blocked, so their replies must not fill other queues.
        queue = self._client.host.queues.get(request.reply_to or "")
        if queue is None or not self._client.owns(queue):
            raise PreconditionFailed("a naming request needs its own temporary queue as reply_to")
        reply_target = self._client.producer(Destination(queue.name))
        view = View()
        view.correlation_id = request.correlation_id
        reply = Message(
            NATIVE, pack_properties(view), self._answer(message.body), reply_target.address
        )
        # A new binding must be on disk before the client is told that it was made.
        self._client.when_safe(functools.partial(_send, reply_target, reply))
        return ROUTED

    def check(self, message: Message, keys: list[str], tally: dict[object, int]) -> None:
        raise PreconditionFailed("a naming request cannot be part of a transaction")


def _send(reply_target: Target, reply: Message) -> None:
    try:
        reply_target.publish(reply)
    except ParleyError as error:
        log.debug("a reply has nowhere to go: %r", str(error))
