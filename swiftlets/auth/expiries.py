"""Ends each connection whose principal has expired, or was revoked before it would."""

from typing import Final

from parleymq.stacks.model.errors import ConnectionForced
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.net.connection import Connection, fail_wire

from .principal import Principal

_CHECK_EVERY_MS: Final = 1000


class Expiries:
    """Connections are checked every second, and have no timers of their own.

    A timer would keep a closed connection in memory, and would miss a step of the wall clock.
    """

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._watched: dict[Wire, Principal] = {}

    def has_expired(self, principal: Principal) -> bool:
        at_ms = principal.expires_at_ms
        return at_ms is not None and at_ms <= self._turn.now_ms()

    def watch(self, wire: Wire, principal: Principal) -> None:
        """Watch the connection's principal, in place of any earlier one."""
        if principal.expires_at_ms is not None or wire in self._watched:
            if not self._watched:
                self._turn.call_later(_CHECK_EVERY_MS, self._check)
            self._watched[wire] = principal

    def _check(self) -> None:
        for wire, principal in list(self._watched.items()):
            if isinstance(wire, Connection) and wire.closed:
                del self._watched[wire]
            elif (has_expired := self.has_expired(principal)) or principal.current() is None:
                del self._watched[wire]
                fate = "have expired" if has_expired else "were revoked"
                fail_wire(wire, ConnectionForced(f"the credentials of {principal.name!r} {fate}"))
        if self._watched:
            self._turn.call_later(_CHECK_EVERY_MS, self._check)
