"""What a client that has logged in does: sends, subscriptions, acknowledgements, transactions."""

import functools
import itertools
from collections.abc import Callable, Collection

from parleymq.plugin import (
    Client,
    LimitExceeded,
    Message,
    ParleyError,
    ProtocolError,
    QueueFull,
    Wire,
)
from parleymq.plugin.foreign import (
    FAILED,
    REFUSED,
    RETURNED,
    Consume,
    Consumer,
    Subscription,
    Transaction,
    Unsettled,
)

from .frames import StompFrame
from .messages import destination_of, frame_of, message_of

_MAX_SUBSCRIPTIONS = 1024
_MAX_TRANSACTIONS = 16
_PREFETCH = 1000
_TAG_DIGITS = 19


class Subscriber(Consumer):
    def __init__(self, session: "StompSession", name: str, frame: StompFrame) -> None:
        super().__init__()
        self._session, self._name = session, name
        self.mode = frame.headers.get("ack", "auto")
        if self.mode not in ("auto", "client", "client-individual"):
            raise ProtocolError("ack must be auto, client or client-individual")
        self._prefix = f"{next(session.serials)}-"
        self._unacked = Unsettled(session.client.settlements)
        options = Consume(
            name=name,
            acknowledged=self.mode != "auto",
            prefetch=frame.number("prefetch-count", _PREFETCH),
            selector=frame.headers.get("selector", ""),
        )
        destination = destination_of(frame.require("destination"))
        self.subscription = session.client.consumer(destination, self, options)
        self.subscription.wake()

    def wants(self) -> bool:
        return not self._session.wire.congested

    def deliver(self, message: Message, subscription: Subscription) -> None:
        tag = f"{self._prefix}{self._unacked.add(message, subscription)}"
        headers = {"subscription": self._name, "message-id": tag}
        if subscription.acknowledged:
            headers["ack"] = tag
        self._session.write(frame_of(message, headers))

    def pack(self, count: int) -> bool:
        return self._unacked.pack(count)

    def cancelled(self, error: ParleyError) -> None:
        self._session.fail(error)

    def timed_out(self, error: ParleyError) -> None:
        self._session.fail(error)

    def holds(self, tag: str) -> bool:
        number = tag.removeprefix(self._prefix)
        is_own = number != tag and number.isdecimal() and len(number) < _TAG_DIGITS
        return is_own and self._unacked.holds(int(number))

    def settle(self, tag: str, is_ack: bool) -> None:
        """Acknowledge or release a message. In the mode `client`, earlier ones go with it."""
        last = int(tag.removeprefix(self._prefix))
        first = 0 if self.mode == "client" else last
        if is_ack:
            self._unacked.ack(first, last)
        else:
            self._unacked.release(first, last, FAILED, FAILED)

    def close(self) -> None:
        self.subscription.cancel()
        self._unacked.release(0, self._unacked.next_tag, RETURNED, RETURNED)


class StompSession:
    def __init__(
        self,
        wire: Wire,
        client: Client,
        write: Callable[[StompFrame], None],
        fail: Callable[[ParleyError], None],
    ) -> None:
        self.wire, self.client, self.write, self.fail = wire, client, write, fail
        self.serials = itertools.count(1)
        self.subscribers: dict[str, Subscriber] = {}
        self._transactions: dict[str, tuple[Transaction, dict[str, bool]]] = {}
        """By transaction id: its sends, and whether each settled tag got an ACK or a NACK."""
        self._last_commit = Transaction()
        """A large commit takes many turns. Its receipt, and the session's end, wait for it."""
        self._has_failed = False

    def handle(self, frame: StompFrame) -> None:
        match frame.command:
            case "SEND":
                self._send(frame)
            case "SUBSCRIBE":
                name = _new_name(_subscription(frame), self.subscribers, _MAX_SUBSCRIPTIONS)
                self.subscribers[name] = Subscriber(self, name, frame)
            case "UNSUBSCRIBE":
                if _subscription(frame) not in self.subscribers:
                    raise ProtocolError("there is no such subscription")
                self.subscribers.pop(_subscription(frame)).close()
            case "ACK" | "NACK":
                self._acknowledge(frame)
            case "BEGIN":
                name = _new_name(
                    frame.require("transaction"), self._transactions, _MAX_TRANSACTIONS
                )
                self._transactions[name] = (Transaction(self.client), {})
            case "COMMIT" | "ABORT":
                sends, settled = self._transaction(frame)
                del self._transactions[frame.headers["transaction"]]
                if frame.command == "COMMIT":
                    self._last_commit = sends
                    sends.commit_then(functools.partial(self._committed, settled))
                else:
                    sends.rollback()
            case _:
                raise ProtocolError(f"{frame.command[:40]!r} is no command here")

    def send_when_safe(self, receipt: StompFrame) -> None:
        self._last_commit.after_commit(functools.partial(self._send_receipt, receipt))

    def close(self) -> None:
        self._last_commit.after_commit(self._close)

    def _committed(self, settled: dict[str, bool], error: ParleyError | None) -> None:
        if error is not None:
            self._has_failed = True
            self.fail(error)
            return
        for tag, is_ack in settled.items():
            if holder := self._holder(tag):
                holder.settle(tag, is_ack)

    def _send_receipt(self, receipt: StompFrame) -> None:
        if not self._has_failed:
            self.client.sync_settlements()
            self.client.when_safe(functools.partial(self.write, receipt))

    def _close(self) -> None:
        for subscriber in self.subscribers.values():
            subscriber.close()
        # Subscribers refer to this session, and the router is slow to collect reference cycles.
        self.subscribers.clear()
        self.client.close()

    def _send(self, frame: StompFrame) -> None:
        target = self.client.producer(destination_of(frame.require("destination")))
        message = message_of(frame, target, self.wire.now_ms())
        if "transaction" in frame.headers:
            self._transaction(frame)[0].publish(target, message, [])
        elif target.publish(message) == REFUSED:
            raise QueueFull(f"{frame.headers['destination']} is full")

    def _acknowledge(self, frame: StompFrame) -> None:
        tag = frame.headers.get("id") or frame.require("message-id")
        holder = self._holder(tag)
        if holder is None:
            # An UNSUBSCRIBE, or a later acknowledgement, has settled it.
            return
        if "transaction" in frame.headers:
            self._transaction(frame)[1][tag] = frame.command == "ACK"
        else:
            holder.settle(tag, frame.command == "ACK")

    def _holder(self, tag: str) -> Subscriber | None:
        return next((each for each in self.subscribers.values() if each.holds(tag)), None)

    def _transaction(self, frame: StompFrame) -> tuple[Transaction, dict[str, bool]]:
        if frame.require("transaction") not in self._transactions:
            raise ProtocolError("there is no such transaction")
        return self._transactions[frame.headers["transaction"]]


def _subscription(frame: StompFrame) -> str:
    """Return the subscription's id. STOMP 1.0 may give only a destination, which then serves."""
    return frame.headers.get("id") or frame.require("destination")


def _new_name(name: str, taken: Collection[str], limit: int) -> str:
    if name in taken:
        raise ProtocolError(f"{name[:100]!r} is in use")
    if len(taken) >= limit:
        raise LimitExceeded(f"a connection is limited to {limit} of these")
    return name
