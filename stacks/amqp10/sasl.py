"""The router's end of the SASL layer (5.3), and the login of a client that skips it."""

from collections.abc import Callable
from typing import Final

from parleymq.stacks.kit.sasl import step_login
from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.ports.broker import Broker, Login
from parleymq.stacks.model.ports.wire import Wire

from .conditions import ILLEGAL_STATE, ConditionError
from .connection import ConnectionEndpoint
from .performatives import Composite, make

OK: Final = 0
AUTHENTICATION_FAILED: Final = 1
_WITHOUT_CREDENTIALS: Final = ("EXTERNAL", "ANONYMOUS")


def login_without_sasl(broker: Broker, wire: Wire) -> Login | None:
    """Log in by the client's certificate, or else anonymously, if either is allowed."""
    for mechanism in _WITHOUT_CREDENTIALS:
        if mechanism in broker.mechanisms(wire):
            login = broker.login(wire, mechanism)
            login.step(b"", lambda: None)
            return login if login.user else None
    return None


class SaslServer:
    def __init__(
        self,
        broker: Broker,
        wire: Wire,
        connection: ConnectionEndpoint,
        done: Callable[[Login], None],
    ) -> None:
        self._broker = broker
        self._wire = wire
        self._connection = connection
        self._done = done
        self._login: Login | None = None
        self._offered = broker.mechanisms(wire)
        connection.send(0, make("sasl-mechanisms", sasl_server_mechanisms=self._offered))

    def handle(self, frame: Composite) -> None:
        if frame.name == "sasl-init" and self._login is None:
            self._begin(str(frame["mechanism"]), frame["initial_response"])
        elif frame.name == "sasl-response" and self._login is not None:
            self._step(self._login, frame["response"])
        else:
            raise ConditionError(ILLEGAL_STATE, f"{frame.name} is out of place")

    def _begin(self, mechanism: str, response: bytes | None) -> None:
        if mechanism not in self._offered:
            self._refuse(AccessRefused(f"the mechanism {mechanism[:40]!r} was not offered"))
            return
        self._login = self._broker.login(self._wire, mechanism)
        if response is None and mechanism not in _WITHOUT_CREDENTIALS:
            self._challenge(b"")
        else:
            self._step(self._login, response or b"")

    def _step(self, login: Login, response: bytes) -> None:
        step_login(login, response, self._challenge, self._logged_in, self._refuse)

    def _challenge(self, data: bytes) -> None:
        self._connection.send(0, make("sasl-challenge", challenge=data))

    def _logged_in(self, login: Login) -> None:
        self._connection.send(0, make("sasl-outcome", code=OK, additional_data=login.reply or None))
        self._done(login)

    def _refuse(self, error: Exception) -> None:
        self._connection.send(0, make("sasl-outcome", code=AUTHENTICATION_FAILED))
        self._wire.close(str(error))
