# parleymq: compiled
"""What a client does after its login: each frame in order, and its receipt once that is safe."""

from __future__ import annotations

import functools
from typing import Any, Final

from parleymq.stacks.kit.parking import Parking
from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.ports.broker import Broker
from parleymq.stacks.model.ports.client import Client

from .frames import Frame, HeaderCodec
from .publishing import Publishing
from .subscriber import MessageWriter
from .subscribers import Subscribers
from .transactions import Transactions

_FRAME_BYTES: Final = 512
_HEADER_BYTES: Final = 128
_SUBSCRIBER_BYTES: Final = 1500


class Session:
    def __init__(self, broker: Broker, client: Client, writer: MessageWriter, id: str) -> None:
        wire, limits = writer.wire, broker.limits
        self.subscribers: Final = Subscribers(client, writer, id, limits.max_links)
        self.is_ending = False
        self._wire: Final = wire
        self._codec: Final = writer.codec
        self._client: Final = client
        self._parking: Final = Parking(wire, broker)
        self._publishing: Final = Publishing(
            wire, client, self.subscribers, limits.max_message_bytes
        )
        self._transactions: Final = Transactions(client, self.subscribers)

    def handle(self, frame: Frame) -> None:
        """While publishers are blocked, frames wait in order. Acknowledgements do not."""
        parking, headers = self._parking, frame.headers
        if not parking.is_blocked() or not self._must_wait(frame):
            self._carry_out(frame)
            return
        size = _FRAME_BYTES + len(frame.body)
        for name, value in headers.items():
            size += _HEADER_BYTES + len(name) + len(value)
        if frame.command in ("ACK", "NACK") and "transaction" not in headers:
            receipt = headers.pop("receipt", None)
            self._carry_out(frame)
            if receipt is not None and not self.is_ending:
                parking.park(functools.partial(self._confirm, receipt), size)
        else:
            parking.park(functools.partial(self._carry_out, frame), size)

    def unblock(self) -> None:
        self._parking.release(lambda: None)

    def fail(self, error: ParleyError, receipt: str | None) -> None:
        """The ERROR follows the receipts of earlier frames, so the client knows what is stored."""
        if not self.is_ending:
            self._wire.closing(str(error))
            self._end(error_frame(self._codec, error, receipt))

    def lost(self) -> None:
        self._parking.close()
        if not self.is_ending:
            self.is_ending = True
            self.subscribers.close()
            self._transactions.close(self._client.close)

    def describe(self) -> dict[str, Any]:
        subscribers = self.subscribers
        prefetches = [
            each.subscription.prefetch for each in subscribers.by_id.values() if each.subscription
        ]
        return {
            "number": 1,
            "consumers": len(subscribers.by_id),
            "unacknowledged": sum([s.unsettled.count for s in subscribers.by_prefix.values()]),
            "prefetch": max(prefetches, default=0),
            "transacted": bool(self._transactions.open),
            "confirming": False,
        }

    def state_bytes(self) -> int:
        return len(self.subscribers.by_prefix) * _SUBSCRIBER_BYTES

    def _must_wait(self, frame: Frame) -> bool:
        if frame.command == "SEND" or self._parking.is_holding():
            return True
        transaction = self._transactions.open.get(frame.headers.get("transaction", ""))
        return frame.command == "COMMIT" and transaction is not None and transaction.has_sends()

    def _carry_out(self, frame: Frame) -> None:
        command, receipt = frame.command, frame.headers.get("receipt")
        transactions = self._transactions
        try:
            if command == "SEND":
                transaction = transactions.of(frame) if "transaction" in frame.headers else None
                self._publishing.send(frame, transaction, receipt is not None)
                self._confirm(receipt)
            else:
                self._carry_out_other(frame, receipt)
                self._wire.check_time()
        except ParleyError as error:
            self.fail(error, receipt)

    def _carry_out_other(self, frame: Frame, receipt: str | None) -> None:
        command, transactions = frame.command, self._transactions
        if command == "ACK" or command == "NACK":
            deferred = transactions.of(frame).deferred if "transaction" in frame.headers else None
            self.subscribers.settle(frame, deferred)
        elif command == "SUBSCRIBE":
            subscriber = self.subscribers.subscribe(frame)
            self._confirm(receipt)
            self._client.when_safe(subscriber.start)
            return
        elif command == "UNSUBSCRIBE":
            self.subscribers.unsubscribe(frame)
        elif command == "BEGIN":
            transactions.begin(frame)
        elif command == "ABORT":
            transactions.abort(frame)
        elif command == "COMMIT":
            transactions.commit(frame, functools.partial(self._committed, receipt))
            if transactions.committing is not None:
                self._parking.is_halted = True
                self._wire.pause()
            return
        elif command == "DISCONNECT":
            last = b"" if receipt is None else self._receipt_frame(receipt)
            self._wire.run_steps(
                self.subscribers.closing_steps(), functools.partial(self._end, last)
            )
            return
        else:
            raise ProtocolError(f"{command[:40]!r} is no command for a client that has connected")
        self._confirm(receipt)

    def _committed(self, receipt: str | None, error: ParleyError | None) -> None:
        if error is None:
            self._confirm(receipt)
        else:
            self.fail(error, receipt)
        if self._parking.is_halted:
            self._parking.is_halted = False
            self.unblock()
            self._wire.resume()

    def _confirm(self, receipt: str | None) -> None:
        if receipt is not None:
            self._client.sync_settlements()
            self._client.when_safe(functools.partial(self._write, self._receipt_frame(receipt)))

    def _receipt_frame(self, receipt: str) -> bytes:
        return f"RECEIPT\n{self._codec.line('receipt-id', receipt)}\n\0".encode()

    def _end(self, last_frame: bytes) -> None:
        if not self.is_ending:
            self.is_ending = True
            self._parking.discard()
            self.subscribers.close()
            self._transactions.close(functools.partial(self._close_when_safe, last_frame))

    def _close_when_safe(self, last_frame: bytes) -> None:
        self._client.close()
        self._client.sync_settlements()
        self._client.when_safe(functools.partial(self._write, last_frame))
        self._client.when_safe(self._wire.close)

    def _write(self, frame: bytes) -> None:
        self._wire.out.add(frame)
        self._wire.wrote()


def error_frame(codec: HeaderCodec, error: ParleyError, receipt: str | None) -> bytes:
    body = f"{error.code}: {error}\n".encode(errors="replace")
    headers = {"message": str(error), "content-type": "text/plain"}
    headers["content-length"] = str(len(body))
    if receipt is not None:
        headers["receipt-id"] = receipt
    return codec.frame("ERROR", headers, body)
