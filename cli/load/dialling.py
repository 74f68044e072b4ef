"""Connects the client end of a foreign stack, outside any router."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any, Final

from parleymq.stacks.kit.urls import Url, host_and_port
from parleymq.stacks.model.errors import ConnectionLost, ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import QueueStatus
from parleymq.stacks.model.ports.foreign import ForeignStack
from parleymq.stacks.model.ports.load import LoadSession
from parleymq.stacks.model.ports.remote import Credentials, RemoteBroker, RemoteEvents
from parleymq.swiftlets.kernel.budgets import MOST_DEFAULT_BYTES, MemoryBudget
from parleymq.swiftlets.kernel.clock import LoopClock
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.net.budgets import ConnectionBudgets
from parleymq.swiftlets.net.busy_poll import BusyPoll
from parleymq.swiftlets.net.connection import TICK_MS, Connection
from parleymq.swiftlets.net.handshake_limiter import HandshakeLimiter
from parleymq.swiftlets.net.tcp import protocol_for

_ANSWER_SECONDS: Final = 30


class ForeignConnection(RemoteEvents):
    """A connection to a broker. Replies are awaited; per-message events go to callbacks."""

    remote: RemoteBroker

    def __init__(self) -> None:
        self.error: ParleyError | None = None
        self.on_writable: Callable[[], None] = lambda: None
        self.on_confirmed: Callable[[int, int, bool], None] = lambda first, last, accepted: None
        self.on_delivered: Callable[[int, Message], None] = lambda tag, message: None
        self._answers: asyncio.Queue[Any] = asyncio.Queue()

    async def answer(self) -> Any:
        """Wait for the next `opened`, `inspected`, `deleted` or `closed`, and return its value."""
        if self.error is None:
            try:
                answer = await asyncio.wait_for(self._answers.get(), _ANSWER_SECONDS)
            except TimeoutError:
                raise ConnectionLost(f"no answer within {_ANSWER_SECONDS} s") from None
            if self.error is None:
                return answer
        raise self.error

    def opened(self) -> None:
        self._answers.put_nowait(None)

    def inspected(self, status: QueueStatus) -> None:
        self._answers.put_nowait(status)

    def deleted(self, queue: str) -> None:
        self._answers.put_nowait(queue)

    def closed(self, error: ParleyError | None) -> None:
        self.error = error
        self._answers.put_nowait(None)

    def writable(self) -> None:
        self.on_writable()

    def confirmed(self, first: int, last: int, accepted: bool) -> None:
        self.on_confirmed(first, last, accepted)

    def delivered(self, tag: int, message: Message) -> None:
        self.on_delivered(tag, message)


@contextlib.asynccontextmanager
async def dial(
    stack: ForeignStack, url: Url, session: LoadSession | None = None
) -> AsyncIterator[ForeignConnection]:
    """Connect to the URL's first host, and close the connection after the `with` block."""
    host, port = url.hosts[0]
    loop = asyncio.get_running_loop()
    turn, connection = Turn(LoopClock(loop)), ForeignConnection()
    peer = host_and_port((host, port))
    pacing = BusyPoll(turn, 0), HandshakeLimiter(turn.clock)
    budgets = ConnectionBudgets(turn, MemoryBudget(MOST_DEFAULT_BYTES), 0)
    wire = Connection(turn, *pacing, budgets, peer, False, _ANSWER_SECONDS * 1000, {})

    def start(wire: Connection) -> None:
        credentials = Credentials(url.user, url.password, url.vhost, host, url.heartbeat_ms)
        if session is None:
            assert stack.connect is not None
            connection.remote = stack.connect(wire, credentials, connection)
        else:
            assert stack.connect_for_load is not None
            connection.remote = stack.connect_for_load(wire, credentials, connection, session)
        wire.endpoint = connection.remote

    wire.start_when_open(start, dialled=True)
    try:
        tls = url.tls_context()
        protocol = protocol_for(wire)
        await loop.create_connection(lambda: protocol, host, port, ssl=tls)
    except OSError as error:
        raise ConnectionLost(f"cannot reach {wire.peer}: {error}") from error
    ticker = turn.every(TICK_MS, wire.tick)
    try:
        await connection.answer()
        yield connection
        connection.remote.close()
        await connection.answer()
    finally:
        ticker.cancel()
        wire.abort()
