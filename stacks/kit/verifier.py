"""A SCRAM verifier, which a router keeps in place of a password.

The admin tool makes it, so that the password itself is never sent.
"""

import base64
import hashlib
import hmac
import re
import secrets
from typing import Final, Self

import attrs
import scramp

from parleymq.stacks.model.errors import PreconditionFailed

from .scram import MECHANISM, password_bytes

SCRAM: Final = scramp.ScramMechanism(MECHANISM)
MAX_PASSWORD_LENGTH: Final = 1024
"""The length is limited because preparing a password holds the GIL for each character."""
_TEXT: Final = rf"{MECHANISM}\$([0-9]{{1,7}}):([^$]+)\$([^:]+):(.+)"
_ITERATIONS: Final = range(4096, 1_000_001)
_SALT_BYTES: Final = range(12, 256)
_KEY_BYTES: Final = 32


@attrs.frozen(repr=False)
class Verifier:
    """A password as SCRAM-SHA-256 keeps it. The password cannot be got back from it."""

    salt: bytes
    stored_key: bytes
    server_key: bytes
    iterations: int

    @classmethod
    def of(cls, password: str, salt: bytes | None = None, iterations: int | None = None) -> Self:
        """Derive a verifier. This is slow on purpose, so call it off the event loop."""
        if len(password) > MAX_PASSWORD_LENGTH:
            raise PreconditionFailed(f"a password is limited to {MAX_PASSWORD_LENGTH} characters")
        try:
            secret = password_bytes(password)
        except ValueError as error:
            raise PreconditionFailed(f"this password cannot be used: {error}") from error
        salt, iterations = salt or secrets.token_bytes(_KEY_BYTES), iterations or _ITERATIONS.start
        # This is section 3 of RFC 5802. scramp would refuse a password that SASLprep does.
        salted = hashlib.pbkdf2_hmac("sha256", secret, salt, iterations)
        client, server = (
            hmac.digest(salted, key, "sha256") for key in (b"Client Key", b"Server Key")
        )
        return cls(salt, hashlib.sha256(client).digest(), server, iterations)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the form of RFC 5803, which `text` writes."""
        problem = PreconditionFailed(f"a password must be given as a {MECHANISM} verifier")
        if (parts := re.fullmatch(_TEXT, text)) is None:
            raise problem
        try:
            salt, stored, server = (base64.b64decode(p, validate=True) for p in parts.groups()[1:])
        except ValueError:
            raise problem from None
        sound = len(salt) in _SALT_BYTES and len(stored) == len(server) == _KEY_BYTES
        if not sound or int(parts[1]) not in _ITERATIONS:
            raise problem
        return cls(salt, stored, server, int(parts[1]))

    def text(self) -> str:
        """Return the form of RFC 5803, which `parse` reads."""
        salt, stored, server = (
            base64.b64encode(part).decode()
            for part in (self.salt, self.stored_key, self.server_key)
        )
        return f"{MECHANISM}${self.iterations}:{salt}${stored}:{server}"

    def accepts(self, password: str) -> bool:
        """Return whether this is the password. It is as slow as `of`."""
        try:
            tried = self.of(password, self.salt, self.iterations)
        except PreconditionFailed:
            return False
        return hmac.compare_digest(tried.stored_key, self.stored_key)
