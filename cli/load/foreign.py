"""A producer and a consumer on a foreign stack, which any broker of that protocol can serve."""

import contextlib
import secrets

from parleymq.stacks.kit.urls import Url
from parleymq.stacks.model.errors import QueueFull
from parleymq.stacks.model.formats.conversion import format_of
from parleymq.stacks.model.formats.view import View
from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.model.ports.foreign import ForeignStack
from parleymq.stacks.model.ports.load import LoadClient, LoadSession
from parleymq.stacks.model.ports.remote import Terminus

from .dialling import ForeignConnection, dial
from .plan import LoadPlan
from .tally import Tally


class ForeignPair:
    def __init__(
        self,
        plan: LoadPlan,
        stack: str,
        queue: str,
        sending: ForeignConnection,
        receiving: ForeignConnection,
    ) -> None:
        self.stack = stack
        self._plan = plan
        self._terminus = Terminus(queue=queue)
        self._sending = sending
        self._receiving = receiving

    def begin(self, tally: Tally) -> None:
        self._tally = tally
        self._sending.on_writable = self._send_due
        self._sending.on_confirmed = self._confirmed
        self._receiving.on_delivered = self._delivered
        if not isinstance(self._receiving.remote, LoadClient):
            self._receiving.remote.open_receiver(self._terminus, self._plan.prefetch)
        self._sending.remote.open_sender(self._terminus)

    def pump(self) -> None:
        if error := self._sending.error or self._receiving.error:
            raise error
        self._send_due()

    def _send_due(self) -> None:
        tally, remote = self._tally, self._sending.remote
        if count := tally.due():
            message = self._message(tally.body())
            while count and remote.can_publish():
                remote.publish(message)
                tally.sent += 1
                count -= 1

    def _message(self, body: bytes) -> Message:
        message, view = Message(NATIVE, b"", b"", NOWHERE), View()
        message.durable, view.body = self._plan.persistent, body
        format_of(message).write(view, message)
        return message

    def _confirmed(self, first: int, last: int, accepted: bool) -> None:
        if not accepted:
            self._sending.error = QueueFull("the broker refused a message")
        self._tally.confirmed += last - first + 1
        self._send_due()

    def _delivered(self, tag: int, message: Message) -> None:
        tally = self._tally
        tally.record(message.body)
        self._receiving.remote.ack(tag)
        if tally.received % self._plan.window == 0 or tally.received == tally.sent:
            self._send_due()


async def open_pair(
    plan: LoadPlan, stack: ForeignStack, url: Url, cleanup: contextlib.AsyncExitStack, queue: str
) -> ForeignPair:
    if stack.connect is None:
        return await _open_load_clients(plan, stack, url, cleanup, queue)

    async def delete_queue() -> None:
        if sending.error is None:
            sending.remote.delete(queue)
            await sending.answer()

    sending = await cleanup.enter_async_context(dial(stack, url))
    sending.remote.declare(DeclareQueue(name=queue))
    await sending.answer()
    cleanup.push_async_callback(delete_queue)
    receiving = await cleanup.enter_async_context(dial(stack, url))
    return ForeignPair(plan, stack.family, queue, sending, receiving)


async def _open_load_clients(
    plan: LoadPlan, stack: ForeignStack, url: Url, cleanup: contextlib.AsyncExitStack, queue: str
) -> ForeignPair:
    sender, receiver = (f"perf{secrets.token_hex(8)}" for _ in range(2))

    async def end_session() -> None:
        if sending.error is None:
            async with dial(stack, url, LoadSession(receiver, False, 0)):
                pass

    sending = await cleanup.enter_async_context(dial(stack, url, LoadSession(sender, False, 0)))
    if plan.persistent:
        cleanup.push_async_callback(end_session)
    session = LoadSession(receiver, plan.persistent, plan.prefetch)
    receiving = await cleanup.enter_async_context(dial(stack, url, session))
    remote = receiving.remote
    assert isinstance(remote, LoadClient)
    receiving.on_delivered = lambda tag, message: remote.ack(tag)
    remote.subscribe(queue)
    await receiving.answer()
    return ForeignPair(plan, stack.family, queue, sending, receiving)
