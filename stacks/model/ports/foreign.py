"""Stacks that speak someone else's protocol, and claim its header instead of taking a hello."""

from collections.abc import Callable

import attrs

from parleymq.negotiation import Registry, Stack

from .broker import Broker
from .description import Describer
from .load import LoadClient, LoadSession
from .remote import Credentials, RemoteBroker, RemoteEvents
from .wire import Endpoint, Wire


@attrs.frozen(kw_only=True, eq=False)
class ForeignStack(Stack):
    """One version of someone else's protocol. Give it `headers` or `recognize`."""

    accept: Callable[[Wire, Broker], Endpoint]
    """Makes the router's end of one connection. It is fed the header too."""
    connect: Callable[[Wire, Credentials, RemoteEvents], RemoteBroker] | None = None
    """Makes the client's end of one connection, if the stack has one."""
    connect_for_load: (
        Callable[[Wire, Credentials, RemoteEvents, LoadSession], LoadClient] | None
    ) = None
    """Makes a lesser client's end, which serves `parleymq perf` but not a shovel."""
    describe: Callable[[], Describer] | None = None
    """Makes the describer of one traced connection. It is given the header too."""
    make_up_opening: Callable[[str], bytes] | None = None
    """Makes a client's first frame, with a note in it, for a live trace that missed the real one.

    Without it, the trace's reader must tell the stack from later frames.
    """

    def problems(self) -> list[str]:
        missing = "give the headers that its connections begin with, or a recognize function"
        return super().problems() + ([] if self.is_foreign else [missing])


def foreign_clients(registry: Registry, for_load: bool = False) -> dict[str, ForeignStack]:
    """Return each family's newest stack that has a client's end, sorted by family."""
    return {
        name: stack
        for name in sorted(registry.families())
        for stack in registry.stacks(name, ForeignStack)
        if stack.connect is not None or (for_load and stack.connect_for_load is not None)
    }
