"""Follows SMQP's sessions, producers, consumers and credit for the trace viewer."""

from typing import Final

import attrs

from parleymq.stacks.kit.describe import TableDescriber
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.ports.description import EVERY_LATER, DeliveryRange, Description

_MAX_CREDIT: Final = 1 << 62


@attrs.define
class _TracedLink:
    """What the frames so far have shown of one producer or consumer."""

    label: str
    session: str = ""
    acknowledges: bool | None = None
    """None if the trace began after the link was opened."""
    credit: int | None = None


class SmqpDescriber(TableDescriber):
    def __init__(self, stack: TableStack) -> None:
        super().__init__(stack)
        self._links: dict[tuple[str, int], _TracedLink] = {}

    def interpret(self, description: Description, message_count: int) -> None:
        name, fields = description.name, description.fields
        if "session" in fields:
            description.session = f"session {fields['session']}"
        role = "producer" if "producer" in fields else "consumer"
        if role in fields:
            key = (role, fields[role])
            label = f"{role} {fields[role]}"
            if name == f"open_{role}":
                acknowledges = not (fields.get("no_ack") or fields.get("browse"))
                label = f"{label} of {fields['destination']}"
                self._links[key] = _TracedLink(label, description.session, acknowledges)
            link = self._links.get(key) or _TracedLink(label)
            description.link, description.session = link.label, link.session
            if role == "consumer":
                _follow_consumer(description, link, message_count)
            if name == f"close_{role}":
                self._links.pop(key, None)
        if name == "send":
            description.sends = DeliveryRange(
                "sent", fields["sequence"], fields["sequence"] + message_count - 1
            )
            # A client may leave without waiting for the confirms of what it need not keep.
            description.owed = any(message.get("durable") for message in fields.get("messages", ()))
        elif name in ("confirm", "refuse"):
            last = fields["sequence"]
            description.settles = DeliveryRange("sent", 0 if name == "confirm" else last, last)
        elif name == "close":
            description.ends = "connection"
        elif name == "close_session":
            description.ends = "session"


def _follow_consumer(description: Description, link: _TracedLink, message_count: int) -> None:
    fields = description.fields
    series = fields["consumer"]
    match description.name:
        case "credit" if link.acknowledges is not None:
            description.credit = link.credit = min(
                (link.credit or 0) + fields["count"], _MAX_CREDIT
            )
        case "deliver":
            if link.credit is not None:
                description.credit = link.credit = link.credit - message_count
            if link.acknowledges is not False:
                description.sends = DeliveryRange(
                    series, fields["tag"], fields["tag"] + message_count - 1
                )
                description.owed = link.acknowledges is True
        case "ack" | "release":
            description.settles = DeliveryRange(series, fields["first"], fields["last"])
        case "reject":
            description.settles = DeliveryRange(series, fields["tag"], fields["tag"])
        case "recover":
            description.settles, link.credit = DeliveryRange(series, 0, EVERY_LATER), 0
        case "close_consumer":
            # What was only prefetched is given back by this frame.
            description.settles, description.ends = (
                DeliveryRange(series, fields["seen"] + 1, EVERY_LATER),
                "link",
            )
        case "cancelled":
            description.ends, description.error = "link", f"{fields['code']} {fields['reason']}"
