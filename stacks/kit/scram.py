"""The caller's half of a SCRAM-SHA-256 login, which also proves the other side."""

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
