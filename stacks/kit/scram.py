"""SCRAM-SHA-256 logins, which prove each side to the other."""

from collections.abc import Callable
from typing import Final

import scramp

from parleymq.stacks.model.errors import AccessRefused

MECHANISM: Final = "SCRAM-SHA-256"


class ScramCaller:
    def __init__(self, user: str, password: str, nonce: str | None = None) -> None:
        try:
            self._client = scramp.ScramClient([MECHANISM], user, password, c_nonce=nonce)
            self.opening: bytes = self._client.get_client_first().encode()
        except scramp.ScramException as error:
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

    def answerer(self) -> "ScramAnswerer":
        return ScramAnswerer(self._mechanism.make_server(lambda user: self._verifier))


class ScramAnswerer:
    def __init__(self, server: scramp.core.ScramServer) -> None:
        self._server = server

    def challenge(self, opening: bytes) -> bytes:
        return self._step(self._server.set_client_first, opening, self._server.get_server_first)

    def prove(self, response: bytes) -> bytes:
        return self._step(self._server.set_client_final, response, self._server.get_server_final)

    def _step(self, take: Callable[[str], None], data: bytes, reply: Callable[[], str]) -> bytes:
        try:
            take(data.decode())
            return reply().encode()
        except (scramp.ScramException, ValueError) as error:
            raise AccessRefused("the secret is wrong") from error
