"""Stacks that speak someone else's protocol, and claim its header instead of taking a hello."""

from collections.abc import Callable

import attrs

from parleymq.negotiation import Stack

from .port import Broker
from .wire import Endpoint, Wire


@attrs.frozen(kw_only=True, eq=False)
class ForeignStack(Stack):
    accept: Callable[[Wire, Broker], Endpoint]
    """Makes the router's end of one connection. It is fed the header too."""

    def problems(self) -> list[str]:
        missing = [] if self.headers else ["give the headers that its connections begin with"]
        return super().problems() + missing
