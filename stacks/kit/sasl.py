"""The server's side of a SASL exchange (RFC 4422, section 3), whatever frames carry it."""

from collections.abc import Callable

from parleymq.stacks.model.errors import ParleyError, error_from
from parleymq.stacks.model.ports.broker import Login


def _raise(error: ParleyError) -> None:
    # The login keeps its error, so the traceback of that one would form a reference cycle.
    raise error_from(error.code, str(error))


def step_login(
    login: Login,
    response: bytes,
    challenge: Callable[[bytes], None],
    accept: Callable[[Login], None],
    refuse: Callable[[ParleyError], None] = _raise,
) -> None:
    """Give a client's response to its login, and call one of the three with what follows.

    The call comes in a later turn if the mechanism has to wait, as PLAIN does. A stack that offers
    such a mechanism must pass `refuse`, since nobody would catch a refusal that is raised then.
    """

    def stepped() -> None:
        if login.error is not None:
            refuse(login.error)
        elif login.user:
            accept(login)
        else:
            challenge(login.reply)

    login.step(response, stepped)
