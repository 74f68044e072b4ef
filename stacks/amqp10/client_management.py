"""A client's requests to a broker's `/management` node, one at a time."""

from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.amqp10.payload import payload_of

from .addresses import MANAGEMENT
from .channel import OutgoingChannel
from .client_sending import CallbackSendingLink
from .client_session import ClientSession
from .frames import MAX_FRAME_BYTES, SETTLED
from .http_messages import ERRORS, HttpMessage, read_response, request_message
from .links import SEND_SETTLED, Delivery, MessageSizeLimits, ReceivingLink
from .performatives import make

_LINK_NAME: Final = "management"


class _ResponseReceiver(ReceivingLink):
    def __init__(
        self,
        channel: OutgoingChannel,
        ready: Callable[[], None],
        on_response: Callable[[HttpMessage], None],
    ) -> None:
        super().__init__(channel, 1, MessageSizeLimits(MAX_FRAME_BYTES))
        self._ready = ready
        self._on_response = on_response

    def start(self) -> None:
        self.grant(1)
        self._ready()

    def stop(self, closed: bool, lost: bool) -> None:
        super().stop(closed, lost)
        # The callbacks lead to the owner of this link, which would be a reference cycle.
        self._ready, self._on_response = lambda: None, lambda response: None

    def received(self, delivery: Delivery, data: bytes, start: int, end: int) -> None:
        self.grant(1)
        self._on_response(read_response(data[start:end]))


class ManagementClient:
    def __init__(self, session: ClientSession) -> None:
        self._sent = 0
        self._unsent: HttpMessage | None = None
        self._done: Callable[[Any], None] | None = None
        self._sender = CallbackSendingLink(session.channel, 0, self._send)
        self._receiver = _ResponseReceiver(session.channel, self._send, self._on_response)
        for link in (self._sender, self._receiver):
            session.attach(
                link,
                _LINK_NAME,
                MANAGEMENT,
                source=make("source", address=MANAGEMENT),
                target=make("target", address=MANAGEMENT),
                snd_settle_mode=SEND_SETTLED,
                properties={"paired": True},
            )

    def is_busy(self) -> bool:
        return self._done is not None

    def request(self, method: str, path: str, body: Any, done: Callable[[Any], None]) -> None:
        self._unsent = HttpMessage(id=str(self._sent), subject=method, path=path, body=body)
        self._done = done
        self._send()

    def _send(self) -> None:
        # RabbitMQ refuses a request for whose response it has no credit.
        if self._unsent is not None and self._sender.can_send() and self._receiver.credit:
            payload, self._unsent = payload_of(request_message(self._unsent)), None
            self._sender.send(self._sent, b"", SETTLED, b"", payload)
            self._sent += 1

    def _on_response(self, response: HttpMessage) -> None:
        done, self._done = self._done, None
        if done is None:
            raise ProtocolError("the broker answered a request that was not made")
        if not response.subject.startswith("2"):
            kind = ERRORS.get(response.subject, ERRORS["409"])
            raise kind(f"{response.body} (status {response.subject})")
        done(response.body)
