"""SCRAM-SHA-256 logins, which prove each side to the other."""

from collections.abc import Callable
from typing import Final

import scramp
import scramp.utils

from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Login

MECHANISM: Final = "SCRAM-SHA-256"


def password_bytes(password: str) -> bytes:
    """Prepare a password, or raise ValueError for one that PLAIN could not carry either.

    SASLprep refuses whatever came after Unicode 3.2, such as an emoji. Such a password is used as
    it is, which is what PostgreSQL does too.
    """
    if "\0" in password:
        raise ValueError("it holds a null character")
    try:
        return str(scramp.utils.saslprep(password)).encode()
    except scramp.ScramException:
        return password.encode()


class ScramCaller:
    """The client's side of a login. It sends `opening`, then calls `respond` and `verify`."""

    mechanism = MECHANISM

    def __init__(self, user: str, password: str, nonce: str | None = None) -> None:
        try:
            self._client = scramp.ScramClient([MECHANISM], user, "", c_nonce=nonce)
            self._client.password = password_bytes(password)
            self.opening: bytes = self._client.get_client_first().encode()
        except (scramp.ScramException, ValueError) as error:
            raise AccessRefused(f"this user name or password cannot be used: {error}") from error

    def respond(self, challenge: bytes) -> bytes:
        try:
            self._client.set_server_first(challenge.decode())
            response: str = self._client.get_client_final()
        except (scramp.ScramException, UnicodeDecodeError) as error:
            raise AccessRefused(f"the router's login challenge is not valid: {error}") from error
        return response.encode()

    def verify(self, proof: bytes) -> None:
        try:
            self._client.set_server_final(proof.decode())
        except (scramp.ScramException, UnicodeDecodeError) as error:
            raise AccessRefused(f"the router did not prove who it is: {error}") from error


class SharedSecret:
    """Checks callers who all know one secret. Its verifier, which is slow to make, is made once."""

    def __init__(self, secret: str) -> None:
        self._mechanism = scramp.ScramMechanism(MECHANISM)
        self._verifier = self._mechanism.make_auth_info(secret)

    def login(self, name: str) -> Login:
        """Begin the login of a caller that is known by this name once it has proved the secret."""
        return _SharedSecretLogin(self._mechanism.make_server(lambda user: self._verifier), name)


class _SharedSecretLogin(Login):
    def __init__(self, server: scramp.core.ScramServer, name: str) -> None:
        super().__init__()
        self._server = server
        self._name = name

    def step(self, response: bytes, done: Callable[[], None]) -> None:
        is_first = not self.reply
        try:
            self.reply = answer_scram(self._server, response, is_first)
            self.user = "" if is_first else self._name
        except (scramp.ScramException, ValueError):
            self.error = AccessRefused("the secret is wrong")
        done()


def answer_scram(server: scramp.core.ScramServer, response: bytes, is_first: bool) -> bytes:
    """Return the server's challenge to a client's first message, or its proof after the second."""
    if is_first:
        server.set_client_first(response.decode())
    else:
        server.set_client_final(response.decode())
    reply: str = server.get_server_first() if is_first else server.get_server_final()
    return reply.encode()
