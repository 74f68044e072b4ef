"""The passphrase of the listeners' key, which is typed once and opens its renewed keys too."""

import contextlib
import getpass

from parleymq.stacks.kit.tls import no_passphrase


class Passphrase:
    def __init__(self) -> None:
        self.typed = ""
        self._may_ask = True

    def __call__(self) -> str:
        """OpenSSL calls this for a key that is encrypted. Raises ValueError if none is known."""
        if self._may_ask and not self.typed:
            with contextlib.suppress(EOFError, OSError):
                self.typed = getpass.getpass("The passphrase of the TLS key: ")
        return self.typed or no_passphrase()

    def stop_asking(self) -> None:
        """A router that runs must never wait for its terminal."""
        self._may_ask = False
