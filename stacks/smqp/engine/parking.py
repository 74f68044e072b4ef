# parleymq: compiled
"""Holds back a connection's sends while publishers are blocked. Its consumers must still drain."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.model.ports.wire import Wire

from .server_links import ServerSession
from .server_requests import ConnectionState

_MAX_BYTES: Final = 32 * 1024 * 1024
_OVERHEAD_BYTES: Final = 256


class Parking:
    def __init__(self, wire: Wire) -> None:
        self.frames: list[Decoded] = []
        self._wire = wire
        self._bytes = 0

    def takes(self, frame: Decoded, state: ConnectionState) -> bool:
        """Park a frame that publishes, or that must not overtake one that does."""
        incoming = (
            state.incoming_links.get(frame.fields["producer"]) if frame.name == "send" else None
        )
        if incoming is not None and incoming.is_never_blocked and not self.frames:
            return False
        session = _session_of(frame, state)
        if not _must_wait(frame.name, session):
            return False
        if session is not None:
            session.held_up = True
        self.frames.append(frame)
        self._bytes += _OVERHEAD_BYTES
        for message in frame.messages:
            self._bytes += len(message.body) + len(message.properties) + _OVERHEAD_BYTES
        if self._bytes > _MAX_BYTES:
            self._wire.pause()
        return True

    def release(self, state: ConnectionState) -> list[Decoded]:
        frames, self.frames = self.frames, []
        if self._bytes > _MAX_BYTES:
            self._wire.resume()
        self._bytes = 0
        for session in state.sessions.values():
            session.held_up = False
        return frames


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
    if not session.held_up:
        return name == "commit" and session.has_sends()
    return session.transaction is not None or name in ("close_session", "close_producer")
