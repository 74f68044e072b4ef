"""The router's end of a session: attaches and detaches its links, and ends it."""

import functools
from collections.abc import Iterator
from typing import Any, Final

from parleymq.stacks.model.errors import LimitExceeded, ParleyError
from parleymq.stacks.model.ports.wire import CLOSED_AT_ONCE

from .attaching import Attacher, Attachment, ConnectedPeer, answer_to
from .channel import OutgoingChannel
from .conditions import FRAMING_ERROR, HANDLE_IN_USE, UNATTACHED_HANDLE, ConditionError
from .connection import ConnectionEndpoint
from .connection_context import ConnectionContext
from .exactly_once import AwaitedSettlements, ExactlyOnceOutgoingLink
from .incoming_link import IncomingLinks
from .links import Link, ignore_error
from .outgoing_deliveries import OutgoingDeliveries
from .outgoing_link import OutgoingLink
from .performatives import Composite, error_field, make
from .session import SessionEndpoint
from .transactions import Transactions

_SENT: Final = make("attach", name="")


class LinkCount:
    """Counts the links of all the sessions of one connection."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0


class ServerSession:
    """A session whose channel and handles have the same numbers as the client's."""

    def __init__(
        self,
        connection: ConnectionEndpoint,
        context: ConnectionContext,
        transactions: Transactions,
        peer: ConnectedPeer,
        links: LinkCount,
        number: int,
    ) -> None:
        self._connection = connection
        self._context = context
        self._links = links
        self._channel = channel = OutgoingChannel(context.wire, number, connection.peer_frame_bytes)
        awaited = AwaitedSettlements()
        self._outgoing_deliveries = OutgoingDeliveries(
            context, channel, transactions, awaited.settled, self.fail
        )
        self._attacher = Attacher(
            peer, IncomingLinks(context, channel, transactions), self._outgoing_deliveries, awaited
        )
        self._attachments: dict[int, Attachment] = {}
        self._handle_max = 0
        self.endpoint = SessionEndpoint(channel, self._outgoing_deliveries, self.fail)

    def begin(self, begin: Composite) -> None:
        channel = self._channel
        channel.begin(begin["next_outgoing_id"], begin["incoming_window"])
        self._handle_max = min(begin["handle_max"], self._links.limit - 1)
        number = channel.number
        self._connection.send_begin(number, remote_channel=number, handle_max=self._handle_max)
        channel.flow([], False)

    def attach(self, attach: Composite) -> None:
        handle = attach["handle"]
        if handle > self._handle_max:
            raise ConditionError(FRAMING_ERROR, f"handle {handle} is over {self._handle_max}")
        if self._links.used >= self._links.limit:
            raise LimitExceeded(f"a connection is limited to {self._links.limit} links")
        if handle in self.endpoint.links:
            raise ConditionError(HANDLE_IN_USE, f"handle {handle} is in use")
        try:
            attachment = self._attacher.attach(attach)
        except ParleyError as error:
            # 2.6.3: a refusal is an attach without the router's terminus, and then a detach.
            answer = answer_to(attach, **{"source" if attach["role"] else "target": None})
            attachment = Attachment(Link(self._channel, handle), answer)
            self._add(attach, attachment)
            self._fail_link(attachment, error)
        else:
            self._add(attach, attachment)

    def detach(self, detach: Composite) -> None:
        handle, closed = detach["handle"], detach["closed"]
        attachment = self._attachments.pop(handle, None)
        if attachment is None:
            self.fail(ConditionError(UNATTACHED_HANDLE, f"no link has the handle {handle}"))
            return
        self.endpoint.remove_link(handle)
        self._links.used -= 1
        if attachment.link.stopped:
            # The handle is free only once the router's own detach has gone out.
            self._context.hold_until_safe(lambda: None)
            return
        self._stop(attachment, closed, lost=detach["error"] is not None)
        problem = None
        if closed and attachment.durable_name:
            try:
                self._context.client.unsubscribe(attachment.durable_name)
            except ParleyError as error:
                problem = error
        self._answer(make("detach", handle=handle, closed=closed, error=error_field(problem)))

    def end(self, end: Composite) -> None:
        if self.endpoint.ended:
            self._context.hold_until_safe(lambda: None)
        else:
            self.stop(lost=end["error"] is not None)
            self._answer(make("end"))

    def fail(self, error: ParleyError) -> None:
        self._context.wire.note(f"session ended: {error}")
        self.stop(lost=True)
        self._context.when_safe(
            functools.partial(self._send, make("end", error=error_field(error)))
        )

    def stop(self, lost: bool) -> None:
        self.endpoint.end()
        self._outgoing_deliveries.close()
        attachments, self._attachments = self._attachments, {}
        self._links.used -= len(attachments)
        for attachment in attachments.values():
            if not attachment.link.stopped:
                self._stop(attachment, False, lost)
        self._outgoing_deliveries.sweep()

    def closing_steps(self, lost: bool) -> Iterator[None]:
        """Before the session ends, remove its links that have no deliveries to give back."""
        for handle in reversed(list(self._attachments)):
            attachment = self._attachments.get(handle)
            if attachment is None or self._links.used <= CLOSED_AT_ONCE:
                return
            link = attachment.link
            subscriptions = link.subscriptions if isinstance(link, OutgoingLink) else []
            if not any(subscription.unsettled for subscription in subscriptions):
                del self._attachments[handle]
                self.endpoint.remove_link(handle)
                self._links.used -= 1
                if not link.stopped:
                    self._stop(attachment, False, lost)
            yield None

    def check_links_again(self) -> None:
        """Detach each link on which the client may no longer send."""
        for attachment in list(self._attachments.values()):
            if attachment.check_again is not None and not attachment.link.stopped:
                try:
                    attachment.check_again()
                except ParleyError as error:
                    self._fail_link(attachment, error)

    def describe(self) -> dict[str, Any]:
        return {
            "number": self._channel.number,
            "consumers": sum(
                isinstance(link, OutgoingLink) for link in self.endpoint.links.values()
            ),
            "unacknowledged": self._outgoing_deliveries.unsettled.count,
        }

    def _add(self, attach: Composite, attachment: Attachment) -> None:
        handle = attach["handle"]
        self._links.used += 1
        self._attachments[handle] = attachment
        self.endpoint.links[handle] = attachment.link
        attachment.label = attach["name"][:100]
        attachment.link.fail = functools.partial(self._fail_link, attachment)
        if attach["role"] and attach["incomplete_unsettled"]:
            attachment.link.resume_only()
        answer, encoded = self._fit_to_frame(attachment.answer)
        attachment.answer = _SENT
        self._context.hold_until_safe(
            functools.partial(self._send_attach, attachment.link, answer, encoded)
        )

    def _send_attach(self, link: Link, answer: Composite, encoded: bytes) -> None:
        # Only now has a resumed link been through all that it held.
        if isinstance(link, ExactlyOnceOutgoingLink) and (tags := link.tags_to_resend()):
            answer, encoded = self._fit_to_frame(answer.replace(unsettled=tags))
        if answer["incomplete_unsettled"]:
            link.resume_only()
        self._connection.send_encoded(self._channel.number, encoded)
        if not link.stopped:
            link.start()

    def _fit_to_frame(self, answer: Composite) -> tuple[Composite, bytes]:
        """Encode an attach, halving its unsettled map until it fits a frame (2.7.3)."""
        while True:
            try:
                return answer, self._connection.encode(answer)
            except ConditionError:
                if not answer["unsettled"]:
                    raise
            entries = list(answer["unsettled"].items())
            half = dict(entries[: len(entries) // 2])
            answer = answer.replace(unsettled=half, incomplete_unsettled=True)

    def _fail_link(self, attachment: Attachment, error: ParleyError) -> None:
        link = attachment.link
        if link.stopped:
            return
        self._context.wire.note(f"link {attachment.label!r} detached: {error}")
        self._stop(attachment, False, lost=False)
        if not self.endpoint.ended:
            detach = make("detach", handle=link.handle, closed=True, error=error_field(error))
            self._context.when_safe(functools.partial(self._send, detach))

    def _stop(self, attachment: Attachment, closed: bool, lost: bool) -> None:
        attachment.link.stop(closed, lost)
        attachment.link.fail = ignore_error
        self._attacher.release(attachment)

    def _answer(self, performative: Composite) -> None:
        """Answer once settlements are on disk, so that settled messages never come again."""
        self._context.client.sync_settlements()
        self._context.hold_until_safe(functools.partial(self._send, performative))

    def _send(self, performative: Composite) -> None:
        self._connection.send(self._channel.number, performative)
