"""The pair of links at `/management`: requests come in on one, and responses leave on the other."""

import collections
import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import Consumer, Subscription

from .addresses import MANAGEMENT
from .http_messages import HttpMessage, read_request, response_message
from .incoming_link import IncomingLink, IncomingLinks
from .links import Delivery
from .management import ManagementNode
from .outcomes import ACCEPTED

MAX_REQUEST_BYTES: Final = 128 * 1024
MAX_WAITING_RESPONSES: Final = 256


class ResponseSubscription(Subscription):
    """Feeds the response link as a queue's subscription would. Responses are sent settled."""

    def __init__(self, consumer: Consumer) -> None:
        super().__init__(MANAGEMENT, Consume(acknowledged=False))
        self.cancelled = False
        self.pending = 0
        self._consumer = consumer
        self._ready: collections.deque[Message] = collections.deque()

    def add(self, response: Message) -> None:
        if not self.cancelled:
            self._ready.append(response)
            self.wake()

    def wake(self) -> None:
        while self._ready and self._consumer.wants():
            self.pending -= 1
            self._consumer.deliver(self._ready.popleft(), self)

    def drain(self) -> None:
        self.wake()
        if not self._ready:
            self._consumer.exhausted()

    def waiting(self) -> int:
        return len(self._ready)

    def cancel(self) -> None:
        self.cancelled = True
        self._ready.clear()
        # The consumer leads back here through its link, which would be a reference cycle.
        self._consumer = Consumer()


class RequestIncomingLink(IncomingLink):
    def __init__(
        self,
        incoming_links: IncomingLinks,
        handle: int,
        management: ManagementNode,
        find_responses: Callable[[], ResponseSubscription | None],
    ) -> None:
        super().__init__(incoming_links, handle)
        self._management = management
        self._find_responses = find_responses

    def process(self, delivery: Delivery, data: bytes, start: int, end: int) -> None:
        responses = self._find_responses()
        if responses is None or responses.cancelled:
            raise PreconditionFailed(f"attach a receiver to {MANAGEMENT} in this session first")
        if end - start > MAX_REQUEST_BYTES:
            raise LimitExceeded(f"a management request is limited to {MAX_REQUEST_BYTES} bytes")
        if responses.pending >= MAX_WAITING_RESPONSES:
            raise LimitExceeded(f"{MAX_WAITING_RESPONSES} responses are waiting to be sent")
        respond = functools.partial(self._respond, delivery, responses)
        self._management.respond(read_request(data[start:end]), respond)

    def _respond(
        self, delivery: Delivery, responses: ResponseSubscription, response: HttpMessage
    ) -> None:
        message = response_message(response)
        responses.pending += 1
        self.answer(delivery, ACCEPTED)
        self.context.when_safe(functools.partial(responses.add, message))
