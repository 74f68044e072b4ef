"""PLAIN logins (RFC 4616), in which a token or the password itself crosses the wire."""

import re
from typing import Final

from parleymq.stacks.model.errors import AccessRefused, ProtocolError

PLAIN: Final = "PLAIN"
"""The mechanism whose one response is a NUL, the user, a NUL and the password."""
MAX_TOKEN_BYTES: Final = 14 * 1024
"""A token of this size fits the 16 KiB that every stack allows a frame before the login."""
_JWT: Final = re.compile(r"\s*(?i:bearer +)?eyJ[\w-]+\.[\w-]+\.[\w-]*\s*", re.ASCII)


def is_token(password: str) -> bool:
    """Return whether a password has the form of a JSON Web Token."""
    return _JWT.fullmatch(password) is not None


def bare_token(token: str) -> str:
    """Drop what a token is often copied with: a file's line end, or a header's `Bearer`."""
    return token.split()[-1]


class PlainCaller:
    """The client's side of a login. Only TLS can prove who the router is."""

    mechanism = PLAIN

    def __init__(self, user: str, secret: str) -> None:
        if len(secret) > MAX_TOKEN_BYTES:
            raise AccessRefused(f"the token is over the limit of {MAX_TOKEN_BYTES} bytes")
        self.opening = f"\0{user}\0{secret}".encode()

    def respond(self, challenge: bytes) -> bytes:
        raise ProtocolError("a PLAIN login has no challenge")

    def verify(self, proof: bytes) -> None:
        """There is no proof to check."""
