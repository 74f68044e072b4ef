# parleymq: compiled
"""The state that a client keeps from one connection to the next, whatever their versions.

Each connection has a higher epoch than the last, and the router says at login how far it got. The
client then reopens what was open, resends the messages after that point, and repeats its
unanswered requests.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.table import Feature, TableStack
from parleymq.stacks.model.errors import (
    LimitExceeded,
    ParleyError,
    ProtocolError,
    Unsupported,
    error_from,
)
from parleymq.stacks.model.message import Message

from .errors import OutcomeUnknown, RolledBack
from .extensions import check_call, check_fields
from .features import DELAY, RECONNECT
from .receiver import SmqpReceiver
from .requests import ClientRequest, RequestsToReopen
from .send_window import Receipt, SendWindow
from .writer import Writer

_DONE_BY_DISCONNECT: Final = ("recover", "rollback")
_FORGOTTEN: Final = "the connection broke, and the router that answered next had no record of it"


class SmqpConversation:
    def __init__(self, installed: Sequence[TableStack], client_id: str) -> None:
        """Without a client id, the router keeps nothing for a reconnect."""
        self.up = False
        self.error: Exception | None = None
        """Why the conversation has ended for good."""
        self.closing = False
        self.blocked_by = ""
        self.welcome: dict[str, Any] = {}
        """The fields of the router's last `connected` frame."""
        self.max_message_bytes = 0
        self.connected_epoch = 0
        self.crashes = 0
        """How often the router came back without knowing what it had last delivered."""
        self.send_window = SendWindow()
        self.receivers: dict[int, SmqpReceiver] = {}
        self._installed = installed
        self._client_id = client_id
        self._epoch = 0
        self._numbers = 0
        self._checked_fields = b""
        self._writer: Writer | None = None
        self._pending: dict[int, ClientRequest] = {}
        self._to_reopen = RequestsToReopen()

    def writer(self) -> Writer:
        """Return the last connection's writer. What is written to a broken one goes nowhere."""
        assert self._writer is not None
        return self._writer

    def stack(self) -> TableStack:
        return self.writer().end.stack

    def new_number(self) -> int:
        self._numbers += 1
        return self._numbers

    def check_open(self) -> None:
        if self.error is not None:
            raise self.error

    def require(self, feature: Feature) -> None:
        self.stack().require(feature, self._installed)

    def check_message(self, message: Message) -> None:
        size = len(message.body) + len(message.properties)
        if size > self.max_message_bytes:
            raise LimitExceeded(
                f"a message of {size} bytes is over the router's limit of {self.max_message_bytes}"
            )
        if message.deliver_at_ms:
            self.require(DELAY)
        if message.extra and message.extra != self._checked_fields:
            check_fields(self.stack(), self._installed, message.extra)
            self._checked_fields = message.extra

    def request(
        self, name: str, fields: dict[str, Any], needs: list[Feature] | None = None
    ) -> ClientRequest:
        """Send a request after all earlier messages and acknowledgements, now or on reconnect."""
        self.check_open()
        request = ClientRequest(name, {"id": self.new_number(), **fields}, needs or [])
        self._ask(request)
        return request

    def call(self, name: str, fields: dict[str, Any]) -> ClientRequest:
        """Request an operation of a plugin's stack.

        The connection must be up, since the next one may be of another version.
        """
        check_call(self.stack(), self._installed, name, fields)
        request = self.request(name, fields)
        request.is_call = True
        return request

    def recover(self, receiver: SmqpReceiver) -> ClientRequest | None:
        """Ask for a consumer's unsettled messages again. A broken connection does that too."""
        if not self.up or receiver.number not in self.receivers:
            return None
        fields = {"consumer": receiver.number, "seen": receiver.seen_tag()}
        request = self.request("recover", fields)
        receiver.pause()
        request.then = receiver.unpause
        return request

    def may_publish(self, even_if_blocked: bool) -> bool:
        return self.up and (even_if_blocked or not self.blocked_by) and self.send_window.has_room()

    def publish(self, message: Message, receipt: Receipt, now_ms: int) -> None:
        self.writer().publish(
            receipt.producer, self.send_window.add(message, receipt), message, now_ms
        )

    def flush(self) -> None:
        if self.up:
            self.writer().flush()

    def close(self) -> None:
        self.closing = True
        self.writer().send("close", {})

    def introduce(self) -> dict[str, Any]:
        """Begin a new epoch, and return the fields of `connect` for the next attempt."""
        self._epoch += 1
        return {
            "client_id": self._client_id,
            "epoch": self._epoch,
            "previous_epoch": self.connected_epoch,
            "confirmed": self.send_window.confirmed,
            "sent": self.send_window.sent,
        }

    def begin(self, end: FramedEndpoint, welcome: dict[str, Any]) -> None:
        """Use a connection whose login has succeeded, and resume if it is not the first."""
        self._writer = Writer(end, self.send_window)
        self._checked_fields = b""
        self.welcome = welcome
        self.max_message_bytes = welcome["max_message_bytes"]
        self.blocked_by = ""
        self.up = True
        is_first = not self.connected_epoch
        self.connected_epoch = self._epoch
        if not is_first:
            self._resume(welcome)

    def window_ms(self) -> int:
        """Return how long the router waits for this client to come back."""
        window_ms: int = self.welcome["window_ms"] if RECONNECT in self.stack().features else 0
        return window_ms

    def interrupt(self) -> None:
        """The connection has broken, so the router takes back all that was unsettled."""
        self.up = False
        for receiver in self.receivers.values():
            receiver.interrupt()
        for request in list(self._pending.values()):
            if request.name in _DONE_BY_DISCONNECT:
                self._finish(request, None)
            elif request.is_call:
                problem = f"it is unknown whether {request.name} ran: the connection broke"
                self._finish(request, OutcomeUnknown(problem))

    def give_up(self, error: Exception) -> None:
        self.interrupt()
        self.error = error
        self._mark_unknown(str(error))

    def handle(self, frame: Decoded) -> None:
        name, fields = frame.name, frame.fields
        if name == "confirm":
            self.send_window.confirm(fields["sequence"])
        elif name in ("deliver", "cancelled", "browsed"):
            receiver = self.receivers.get(fields["consumer"])
            if receiver is not None:
                receiver.handle(frame)
        elif name in ("ok", "error"):
            self._answered(name, fields)
        elif name == "refuse":
            self.send_window.refuse(
                fields["sequence"], error_from(fields["code"], fields["reason"])
            )
        elif name == "blocked":
            self.blocked_by = fields["reason"]
        elif name != "heartbeat":
            raise ProtocolError(f"{name} is out of place")

    def _ask(self, request: ClientRequest) -> None:
        for feature in request.needs:
            self.require(feature)
        if self.up:
            self.writer().send(request.name, request.fields)
            request.times_sent += 1
        self._pending[request.fields["id"]] = request

    def _answered(self, name: str, fields: dict[str, Any]) -> None:
        request = self._pending.get(fields["id"])
        if request is None:
            raise ProtocolError(f"{name} answers no request")
        if name == "error":
            self._finish(request, error_from(fields["code"], fields["reason"]))
        elif request.answered:
            self._finish(request, None)
        else:
            request.result = fields["name"]
            request.value = fields.get("value", b"")
            self._finish(request, None)
            self._to_reopen.note(request)
            if request.then is not None:
                request.then()

    def _finish(self, request: ClientRequest, error: ParleyError | None) -> None:
        self._pending.pop(request.fields["id"], None)
        if not request.answered:
            request.finish(error)
        elif error is not None and request.fields.get("consumer") in self.receivers:
            self.receivers[request.fields["consumer"]].fail(error)

    def _mark_unknown(self, why: str) -> None:
        self.send_window.give_up(why)
        for request in self._commits():
            self._finish(request, OutcomeUnknown(f"the commit's outcome is unknown: {why}"))

    def _commits(self) -> list[ClientRequest]:
        return [request for request in self._pending.values() if request.name == "commit"]

    def _resume(self, welcome: dict[str, Any]) -> None:
        if not welcome["resumed"]:
            self._mark_unknown(_FORGOTTEN)
        self.crashes += welcome["after_crash"]
        for commit in self._commits():
            was_made = commit.fields["id"] in welcome["committed"]
            self._finish(commit, None if was_made else RolledBack("the connection broke"))
        unanswered = [request for request in self._pending.values() if not request.answered]
        self._pending = {}
        self._reopen()
        self._resend(welcome["sequence"], welcome["after_crash"])
        for request in unanswered:
            self._ask_again(request)

    def _reopen(self) -> None:
        writer = self.writer()
        for request in self._to_reopen.requests.values():
            if request.name != "open_consumer":
                self._ask_again(request)
                continue
            receiver = self.receivers.get(request.fields["consumer"])
            if receiver is not None and receiver.error is None and not receiver.browsing:
                self._ask_again(request)
                receiver.start(writer)
        writer.send("reopened", {})

    def _ask_again(self, request: ClientRequest) -> None:
        try:
            self._ask(request)
        except Unsupported as error:
            self._finish(request, error)

    def _resend(self, stored: int, after_crash: bool) -> None:
        """Resend the messages after `stored`. The router repeats its answers to the others."""
        send_window, writer = self.send_window, self.writer()
        if not send_window.confirmed <= stored <= send_window.sent:
            raise ProtocolError(f"the router resumed at message {stored}, which is not in flight")
        send_window.refusals.clear()
        now_ms = writer.wire.now_ms()
        for index in range(stored - send_window.confirmed, len(send_window.messages)):
            message, sequence = send_window.messages[index], send_window.confirmed + index + 1
            if after_crash:
                # A consumer may have had it before it was on disk.
                message.deliveries = 1
            writer.follow_clock(message, now_ms)
            if message.deliver_at_ms <= now_ms:
                message.deliver_at_ms = 0
            try:
                self.check_message(message)
            except ParleyError as error:
                refusal = {"sequence": sequence, "code": error.code, "reason": str(error)}
                writer.send("refuse", refusal)
            else:
                writer.publish(send_window.receipts[index].producer, sequence, message, now_ms)
