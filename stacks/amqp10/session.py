# parleymq: compiled
"""Reads a session's transfers, flows and dispositions in place, and hands each to its link."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import ParleyError, Unsupported
from parleymq.stacks.model.formats.amqp10.cursor import ValueCursor
from parleymq.stacks.model.formats.amqp10.types import decode

from .channel import OutgoingChannel
from .conditions import INVALID_FIELD, UNATTACHED_HANDLE, ConditionError
from .frames import ABSENT, SERIAL
from .links import Link, ignore_error

_FIELDS_BEFORE_STATE: Final = 6
"""The number of fields between a transfer's handle and its state."""


@mypyc_attr(allow_interpreted_subclasses=True)
class DispositionHandler:
    """Handles one end's dispositions. Ids are as on the wire, so a range may wrap."""

    def from_receiver(self, first: int, count: int, settled: bool, state: bytes) -> None:
        pass

    def from_sender(self, first: int, count: int, settled: bool) -> None:
        pass

    def dropped(self, state: bytes) -> None:
        """Note that a transfer with this state was dropped, as its link or session had failed."""


def unwrap_serial(serial: int, following: int) -> int:
    """Return the highest count, up to `following`, whose low 32 bits are `serial`."""
    return following - ((following - serial) & SERIAL)


class SessionEndpoint:
    """The session endpoint (2.5) that the client and the router share."""

    def __init__(
        self,
        channel: OutgoingChannel,
        settlements: DispositionHandler,
        fail: Callable[[ParleyError], None],
    ) -> None:
        self.channel: Final = channel
        self.links: dict[int, Link] = {}
        self._last_link: Link | None = None
        self._last_handle = 0
        """Consecutive frames are nearly always for one link, so the latest is kept at hand."""
        """The links, by the peer's handle."""
        self.ended = False
        self._settlements: Final = settlements
        self._fail = fail
        channel.on_reopened = self.wake

    def end(self) -> None:
        self.ended = True
        self.links.clear()
        self._last_link = None
        self._fail = ignore_error
        self.channel.on_reopened = None

    def on_transfer(self, fields: ValueCursor, end: int) -> None:
        handle = _required(fields, "the handle of transfer")
        after_handle = fields.position
        if not self.ended:
            self.channel.count_incoming()
            link = self._link(handle)
            if link is not None:
                link.on_transfer(fields, end)
                if not link.stopped:
                    return
        fields.position = after_handle
        for _ in range(_FIELDS_BEFORE_STATE):
            fields.encoded()
        self._settlements.dropped(fields.encoded())

    def on_disposition(self, fields: ValueCursor) -> None:
        from_receiver = fields.boolean(False)
        first = _required(fields, "the first of disposition")
        count = ((fields.number(first) - first) & SERIAL) + 1
        if count > SERIAL >> 1:
            raise ConditionError(INVALID_FIELD, "a disposition's last comes before its first")
        settled = fields.boolean(False)
        if from_receiver:
            self._settlements.from_receiver(first, count, settled, fields.encoded())
        else:
            self._settlements.from_sender(first, count, settled)

    def on_flow(self, fields: ValueCursor) -> None:
        seen = fields.number(0)
        reopened = self.channel.update_window(
            seen, _required(fields, "the incoming-window of flow")
        )
        self.channel.expect_incoming(fields.number(self.channel.next_incoming))
        fields.number(0)
        handle = fields.number(ABSENT)
        delivery_count = fields.number(ABSENT)
        credit = fields.number(ABSENT)
        fields.number(0)
        drain = fields.boolean(False)
        echo = fields.boolean(False)
        link = None if handle == ABSENT else self._link(handle)
        if reopened and link is not None:
            # The flow's own link must not get ahead of those that have waited longer.
            own = link.last_delivery
            wake_links([other for other in self.links.values() if other.last_delivery < own])
        if link is not None and _acquires_in_transaction(fields):
            link.fail(Unsupported("deliveries cannot be acquired in a transaction; settle in one"))
        elif link is not None:
            link.on_flow(delivery_count, credit, drain)
            if echo:
                link.send_flow()
        elif echo and handle == ABSENT:
            self.channel.flow([], False)
        if reopened:
            self.wake()

    def wake(self) -> None:
        wake_links(list(self.links.values()))

    def remove_link(self, handle: int) -> None:
        del self.links[handle]
        self._last_link = None

    def _link(self, handle: int) -> Link | None:
        """Return the link, or None if it has failed, which the peer may not know yet."""
        link = self._last_link
        if link is None or handle != self._last_handle:
            link = self._last_link = self.links.get(handle)
            self._last_handle = handle
        if link is None:
            self._fail(ConditionError(UNATTACHED_HANDLE, f"no link has the handle {handle}"))
            return None
        return None if link.stopped else link


def wake_links(links: list[Link]) -> None:
    """Wake the links, longest idle first, so that a busy one cannot use up the window."""
    for link in sorted(links, key=lambda each: each.last_delivery):
        if not link.stopped:
            link.wake()


def _required(fields: ValueCursor, name: str) -> int:
    number = fields.number(ABSENT)
    if number == ABSENT:
        raise ConditionError(INVALID_FIELD, f"{name} is missing")
    return number


def _acquires_in_transaction(fields: ValueCursor) -> bool:
    encoded = fields.encoded()
    properties = decode(encoded) if encoded else None
    return isinstance(properties, dict) and properties.get("txn-id") is not None
