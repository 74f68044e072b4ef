# parleymq: compiled
"""Decides which host to dial and when, and when to stop trying. A driver does the dialling."""

from __future__ import annotations

import logging
import random
import secrets
import time
from typing import Final

from parleymq.negotiation import NegotiationError
from parleymq.stacks.model.errors import ConnectionLost, LimitExceeded, Unsupported
from parleymq.stacks.smqp.engine.conversation import SmqpConversation
from parleymq.stacks.smqp.engine.features import RECONNECT

from .failures import DialFailures, reason
from .options import ConnectOptions
from .wire import RouterWire

log: Final = logging.getLogger("parleymq.client")

_FIRST_PAUSE_SECONDS: Final = 0.05
_PAUSE_SHARE_OF_OUTAGE: Final = 0.2
"""Pauses grow with the outage, but slowly, so that they add little to a quick failover."""
_LONGEST_PAUSE_SECONDS: Final = 2.0


class Failover:
    """Tries each host once at first, or for longer if an HA group may be holding an election.

    A reconnect starts with the host that was last connected.
    """

    def __init__(self, options: ConnectOptions) -> None:
        self.options = options
        self.tls = options.url.tls_context()
        client_id = secrets.token_urlsafe(16) if options.reconnect else ""
        self.conversation = SmqpConversation(options.installed, client_id)
        self.pause = 0.0
        """The seconds to wait before dialling `wire`."""
        self._host = 0
        self._attempts = 0
        self._window_seconds = 0.0
        self._deadline = 0.0
        self._began = time.monotonic()
        self._cause = ""
        self._failures = DialFailures()
        self.wire = self._new_wire()

    def is_alive(self) -> bool:
        return self.conversation.error is None

    def has_connected(self) -> bool:
        return self.conversation.connected_epoch > 0

    def timeout(self) -> float:
        """The seconds that one attempt may take."""
        timeout: float = self.options.timeout
        if not self.has_connected():
            return timeout
        return min(timeout, max(self._deadline - time.monotonic(), _LONGEST_PAUSE_SECONDS))

    def renew(self) -> None:
        """Replace the broken wire."""
        self.wire = self._new_wire()

    def close(self) -> None:
        self.conversation.closing = True
        error = ConnectionLost("the connection is closed")
        self.wire.broke(error)
        if self.is_alive():
            self.conversation.give_up(error)

    def disown(self) -> None:
        self.wire.broken, self.wire.on_change = True, None
        problem = "the connection belongs to the parent process; connect again after a fork"
        self.conversation.give_up(ConnectionLost(problem))

    def _new_wire(self) -> RouterWire:
        options = self.options
        offered = options.offered
        if self.has_connected():
            offered = [stack for stack in offered if RECONNECT in stack.features]
        return RouterWire(
            options.url.hosts[self._host], options.url, offered, self.conversation, self._broken
        )

    def _broken(self, error: Exception) -> None:
        conversation = self.conversation
        final: Exception | None = error
        if conversation.closing:
            final = ConnectionLost("the connection is closed")
        elif conversation.up and isinstance(error, OSError):
            final = self._begin_reconnect(error)
        elif not conversation.up and self._is_retryable(error):
            final = self._next_attempt(error)
        if final is None:
            conversation.interrupt()
        else:
            conversation.give_up(final)

    def _is_retryable(self, error: Exception) -> bool:
        is_busy = self.has_connected() and isinstance(error, LimitExceeded)
        return is_busy or isinstance(error, OSError | NegotiationError)

    def _begin_reconnect(self, error: OSError) -> Exception | None:
        lost = error
        if not isinstance(error, ConnectionLost):
            peer = self.wire.peer
            lost = ConnectionLost(f"the connection to {peer} failed: {reason(error, peer)}")
        asked = self.options.reconnect
        if not asked:
            return lost
        try:
            self.conversation.require(RECONNECT)
        except Unsupported as lack:
            return type(lost)(f"{lost} ({lack})")
        self._window_seconds = (
            self.conversation.window_ms() / 1000 if asked is True else float(asked)
        )
        if not self._window_seconds:
            return lost
        log.warning("%s; reconnecting for up to %g s", lost, self._window_seconds)
        self._began = time.monotonic()
        self._deadline = self._began + self._window_seconds
        self._attempts, self.pause, self._cause = 0, 0.0, str(lost)
        self._failures = DialFailures()
        return None

    def _next_attempt(self, error: Exception) -> Exception | None:
        self._failures.add(self.wire.peer, error, self.wire.has_answered())
        hosts = len(self.options.url.hosts)
        self._host = (self._host + 1) % hosts
        self._attempts += 1
        rounds, tried = divmod(self._attempts, hosts)
        self.pause = 0.0
        if not self._deadline and hosts > 1 and self._failures.has_reached_standby():
            self._deadline = time.monotonic() + self.options.timeout
        left = self._deadline - time.monotonic()
        if left <= 0 and rounds:
            if not self.has_connected():
                return self._unreachable()
            problem = f"{self._cause}, and {self._window_seconds:g} s of reconnecting failed"
            return ConnectionLost(f"{problem}: {self._failures.describe()}")
        if not tried:
            # Jitter keeps a router's clients from all coming back at the same moment.
            share = (time.monotonic() - self._began) * _PAUSE_SHARE_OF_OUTAGE
            longest = min(max(_FIRST_PAUSE_SECONDS, share), _LONGEST_PAUSE_SECONDS)
            self.pause = min(random.uniform(longest / 2, longest), left)
        return None

    def _unreachable(self) -> Exception:
        """Prefer a refused negotiation as the error, since it says more than a closed port."""
        for error in self._failures.errors.values():
            if isinstance(error, NegotiationError):
                return error
        return ConnectionLost(f"cannot connect to {self._failures.describe()}")
