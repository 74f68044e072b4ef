"""Records why each host of a URL could not be used, and says so in one sentence."""

import errno
import ssl
from typing import Final

from parleymq.stacks.model.errors import ConnectionLost

_CLOSINGS: Final = (ConnectionLost, ConnectionResetError, BrokenPipeError, ssl.SSLEOFError)


class DialFailures:
    def __init__(self) -> None:
        self.errors: dict[str, Exception] = {}
        self._standbys: set[str] = set()

    def add(self, peer: str, error: Exception, has_answered: bool) -> None:
        """A host that accepts and then closes without answering is taken for an HA standby."""
        self.errors[peer] = error
        # The TLS library reports a socket that was reset before its handshake as not connected.
        is_closed = isinstance(error, _CLOSINGS) or getattr(error, "errno", 0) == errno.ENOTCONN
        if is_closed and not has_answered and not isinstance(error, TimeoutError):
            self._standbys.add(peer)
        else:
            self._standbys.discard(peer)

    def has_reached_standby(self) -> bool:
        return bool(self._standbys)

    def describe(self) -> str:
        reasons = "; ".join(
            f"{peer}: closed without answering"
            if peer in self._standbys
            else f"{peer}: {reason(error, peer)}"
            for peer, error in self.errors.items()
        )
        if not self._standbys:
            return reasons
        if len(self.errors) > 1:
            return f"{reasons}. The client reached only standbys, and no active instance"
        return f"{reasons}, as a standby does, or a router that is full or requires TLS"


def reason(error: Exception, peer: str) -> str:
    text: str = getattr(error, "strerror", "") or str(error) or "timed out"
    return text.removeprefix(f"{peer} ")
