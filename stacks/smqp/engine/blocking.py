# parleymq: compiled
"""Decides which frames wait while publishers are blocked. Consumers must still drain."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.kit.codec import Decoded

from .server_links import ServerSession
from .server_requests import ConnectionState

_OVERHEAD_BYTES: Final = 256


def must_park(frame: Decoded, state: ConnectionState, is_holding: bool) -> bool:
    """Return whether a frame publishes, or must not overtake one that does.

    If so, its session is marked, since some of that session's later frames must then wait too.
    """
    incoming = state.incoming_links.get(frame.fields["producer"]) if frame.name == "send" else None
    if incoming is not None and incoming.is_never_blocked and not is_holding:
        return False
    session = _session_of(frame, state)
    if not _must_wait(frame.name, session):
        return False
    if session is not None:
        session.has_parked_frames = True
    return True


def frame_bytes(frame: Decoded) -> int:
    size = _OVERHEAD_BYTES
    for message in frame.messages:
        size += len(message.body) + len(message.properties) + _OVERHEAD_BYTES
    return size


def _session_of(frame: Decoded, state: ConnectionState) -> ServerSession | None:
    fields = frame.fields
    if "session" in fields:
        return state.sessions.get(fields["session"])
    if fields.get("producer") in state.incoming_links:
        return state.incoming_links[fields["producer"]].session
    if fields.get("consumer") in state.outgoing_links:
        return state.outgoing_links[fields["consumer"]].session
    return None


def _must_wait(name: str, session: ServerSession | None) -> bool:
    if name in ("send", "refuse"):
        return True
    if session is None:
        return False
    if not session.has_parked_frames:
        return name == "commit" and session.has_sends()
    return session.transaction is not None or name in ("close_session", "close_producer")
