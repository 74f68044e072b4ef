"""Pairs the two ends of each traced session and link, and counts credit (2.5 and 2.6)."""

from typing import Any

import attrs

from parleymq.stacks.model.ports.description import DeliveryRange, Description

from .frames import SERIAL


@attrs.define
class _TracedLink:
    label: str
    sender_is_up: bool | None = None
    """Whether the sender opened the connection. None if the attach preceded the trace."""
    initial_count: int = 0
    sent: int = 0
    limit: int | None = None
    """The delivery count at which credit runs out."""
    draining: bool = False
    unfinished: int | None = None
    """The id of the delivery whose next frame is due."""

    def credit(self) -> int | None:
        if self.sender_is_up is None:
            return None
        left = 0 if self.limit is None else (self.limit - self.initial_count - self.sent) & SERIAL
        return left if left <= SERIAL // 2 else 0


@attrs.define
class _TracedSession:
    label: str
    by_handle: dict[tuple[bool, int], _TracedLink] = attrs.field(factory=dict)
    half_attached: dict[tuple[str, bool], _TracedLink] = attrs.field(factory=dict)


class LinkTracker:
    def __init__(self) -> None:
        self._sessions: dict[tuple[bool, int], _TracedSession] = {}
        self._begun = 0

    def is_continued(self, channel: int, handle: int, up: bool) -> bool:
        return _link(self._session(channel, up), handle, up).unfinished is not None

    def track(
        self, description: Description, fields: dict[str, Any], channel: int, up: bool
    ) -> None:
        name = description.name
        if name == "begin":
            self._begin(fields["remote_channel"], channel, up)
        if name in ("detach", "end", "close"):
            description.ends = {"detach": "link", "end": "session", "close": "connection"}[name]
            error = fields["error"]
            if error is not None and error.name == "error":
                description.error = f"{error['condition']} {error['description'] or ''}".strip()
        elif name == "sasl-outcome" and fields["code"]:
            description.ends, description.error = (
                "connection",
                f"the login failed with code {fields['code']}",
            )
        if name in ("open", "close") or name.startswith("sasl-"):
            return
        session = self._session(channel, up)
        description.session = session.label
        if name == "attach":
            _attach(session, fields, up)
        elif name == "disposition" and (fields["settled"] or _is_outcome(fields["state"])):
            sender_is_up = up != fields["role"]
            last = fields["first"] if fields["last"] is None else fields["last"]
            description.settles = DeliveryRange(
                (session.label, sender_is_up), fields["first"], last
            )
        if fields.get("handle") is not None:
            link = _link(session, fields["handle"], up)
            if name == "transfer":
                _transfer(description, link, fields, up)
            elif name == "flow":
                _flow(link, fields, up)
            description.link, description.credit, description.credit_waived = (
                link.label,
                link.credit(),
                link.draining,
            )
            if name == "detach":
                description.credit = None
                del session.by_handle[up, fields["handle"]]

    def _begin(self, remote_channel: int | None, channel: int, up: bool) -> None:
        if remote_channel is None:
            self._begun += 1
            self._sessions[up, channel] = _TracedSession(f"session {self._begun}")
        else:
            self._sessions[up, channel] = self._session(remote_channel, not up)

    def _session(self, channel: int, up: bool) -> _TracedSession:
        if (up, channel) not in self._sessions:
            # It began before the trace did. Most peers answer on the channel of the same number.
            self._sessions[up, channel] = _TracedSession(f"session on channel {channel}")
        return self._sessions[up, channel]


def _link(session: _TracedSession, handle: int, up: bool) -> _TracedLink:
    if (up, handle) not in session.by_handle:
        session.by_handle[up, handle] = _TracedLink(f"handle {handle}")
    return session.by_handle[up, handle]


def _attach(session: _TracedSession, fields: dict[str, Any], up: bool) -> None:
    sender_is_up = up != fields["role"]
    key = (fields["name"], sender_is_up)
    link = session.half_attached.pop(key, None)
    if link is None:
        terminus = fields["target" if sender_is_up else "source"]
        address = terminus and terminus.fields.get("address")
        where = f" {'to' if sender_is_up else 'from'} {address}" if address else ""
        link = session.half_attached[key] = _TracedLink(
            f"link {fields['name']}{where}", sender_is_up
        )
    if not fields["role"]:
        link.initial_count = fields["initial_delivery_count"] or 0
    session.by_handle[up, fields["handle"]] = link


def _flow(link: _TracedLink, fields: dict[str, Any], up: bool) -> None:
    count = fields["delivery_count"]
    if up == link.sender_is_up:
        if count is not None:
            link.sent = count - link.initial_count
    elif fields["link_credit"] is not None:
        link.limit = (link.initial_count if count is None else count) + fields["link_credit"]
        # The receiver may have counted transfers that the capture missed.
        link.sent = max(link.sent, link.limit - fields["link_credit"] - link.initial_count)
        link.draining = fields["drain"]


def _transfer(
    description: Description, link: _TracedLink, fields: dict[str, Any], up: bool
) -> None:
    is_first = link.unfinished is None
    delivery_id = fields["delivery_id"] if is_first else link.unfinished
    link.unfinished = delivery_id if fields["more"] and not fields["aborted"] else None
    if delivery_id is None:
        return
    link.sent += is_first
    delivery = DeliveryRange((description.session, up), delivery_id, delivery_id)
    if fields["settled"] or fields["aborted"]:
        description.settles = None if is_first else delivery
    elif is_first:
        description.sends, description.owed = delivery, link.sender_is_up is not None


def _is_outcome(state: Any) -> bool:
    return state is not None and state.name != "received"
