# parleymq: compiled
"""The messages that a client has sent and the router has not confirmed, in no version's form."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.message import Message

WINDOW_MESSAGES: Final = 16384
"""The most messages that a client may have unconfirmed."""
_WINDOW_BYTES: Final = 8 * 1024 * 1024


class Receipt:
    """The outcome of the messages that one call of the application sent."""

    def __init__(self, producer: int) -> None:
        self.producer = producer
        self.unconfirmed = 0
        self.refused = 0
        self.unknown = 0
        self.refusal: ParleyError | None = None
        """The error of the first message that was refused."""
        self.doubt = ""
        """Why some outcomes are unknown."""

    def done(self) -> bool:
        return not self.unconfirmed

    def failed(self) -> bool:
        return bool(self.refused or self.unknown)


class SendWindow:
    def __init__(self) -> None:
        self.sent = 0
        self.confirmed = 0
        self.messages: list[Message] = []
        """The messages after `confirmed`, each with its receipt at the same index of `receipts`."""
        self.receipts: list[Receipt] = []
        self.refusals: dict[int, ParleyError] = {}
        """The refusals by sequence number.

        A refusal is final only once it is confirmed, since after a crash the router may decide
        afresh.
        """
        self._bytes = 0

    def has_room(self) -> bool:
        return len(self.messages) < WINDOW_MESSAGES and self._bytes < _WINDOW_BYTES

    def add(self, message: Message, receipt: Receipt) -> int:
        """Add a message, and return its sequence number."""
        self.messages.append(message)
        self.receipts.append(receipt)
        self._bytes += len(message.body) + len(message.properties)
        receipt.unconfirmed += 1
        self.sent += 1
        return self.sent

    def refuse(self, sequence: int, error: ParleyError) -> None:
        if self.confirmed < sequence <= self.sent:
            self.refusals[sequence] = error

    def confirm(self, sequence: int) -> None:
        if sequence > self.sent:
            raise ProtocolError(f"message {sequence} was confirmed, but never sent")
        count = max(0, sequence - self.confirmed)
        for index in range(count):
            message, receipt = self.messages[index], self.receipts[index]
            self._bytes -= len(message.body) + len(message.properties)
            receipt.unconfirmed -= 1
            if self.refusals:
                refusal = self.refusals.pop(self.confirmed + index + 1, None)
                if refusal is not None:
                    receipt.refused += 1
                    receipt.refusal = receipt.refusal or refusal
        del self.messages[:count], self.receipts[:count]
        self.confirmed += count

    def give_up(self, why: str) -> None:
        """Mark each unconfirmed message's outcome as unknown, since no router will tell it."""
        for receipt in self.receipts:
            receipt.unknown += 1
            receipt.doubt = why
        self.refusals.clear()
        self.confirm(self.sent)
