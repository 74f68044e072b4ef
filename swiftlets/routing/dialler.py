"""Keeps one outgoing link up."""

import asyncio
import logging
import random
from typing import Any, Final

from parleymq.negotiation import NegotiationError
from parleymq.stacks.kit.scram import ScramCaller
from parleymq.stacks.kit.urls import Url, host_and_port
from parleymq.stacks.model.errors import ConnectionForced, ParleyError, Unsupported
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.smqpr.engine.features import FAMILY, ROUTE_FAMILY
from parleymq.stacks.smqpr.engine.link import CallingEnd, DialOptions
from parleymq.stacks.smqpr.engine.node import Node
from parleymq.swiftlets.auth.users import GUEST
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.net.url_files import UrlFiles

log = logging.getLogger("parleymq.routing")

FIRST_PAUSE_MS: Final = 50
_STEADY_SECONDS: Final = 1


def shown(url: Url) -> str:
    """Return a link's URL without its password and options."""
    user = f"{url.user}@" if url.has_user else ""
    return f"smqp{'s' if url.tls else ''}://{user}{','.join(map(host_and_port, url.hosts))}"


class Dialler:
    def __init__(
        self, url: str, cost: int, node: Node, net: NetSwiftlet, longest_pause_ms: int
    ) -> None:
        """Raises UrlError if the URL, or a file that it names, cannot be used."""
        self.cost = cost
        self.router = ""
        """The name of the router that answered last."""
        self.problem = ""
        self.end: CallingEnd | None = None
        self._url = Url.parse(url, read=False)
        self._files = UrlFiles(net.kernel.reloader, self._url)
        self._node = node
        self._net = net
        self._longest_pause_ms = longest_pause_ms
        self._stopped = False
        self._task: asyncio.Task[None] | None = None
        self._reported: dict[tuple[str, int], str] = {}
        self.shown_url = shown(self._url)

    def start(self) -> None:
        self._task = asyncio.get_running_loop().create_task(self._keep_up())

    def stop(self) -> None:
        # A cancelled task refers back to this through its traceback, so it is not kept.
        task, self._task = self._task, None
        if task is not None:
            task.cancel()
        self._stopped = True
        if self.end is not None and isinstance(self.end.wire, Connection):
            self.end.wire.fail(ConnectionForced("the link was removed"))

    async def _keep_up(self) -> None:
        pause_ms, loop = FIRST_PAUSE_MS, asyncio.get_running_loop()
        while True:
            for host, port in self._url.hosts:
                if self._net.kernel.stopping.is_set():
                    return
                if self.router in self._node.neighbours:
                    # Another link to that router is up, and this one stands by.
                    pause_ms = 4 * FIRST_PAUSE_MS
                    break
                began = loop.time()
                if await self._try(host, port) and loop.time() - began > _STEADY_SECONDS:
                    pause_ms = FIRST_PAUSE_MS
            await asyncio.sleep(random.uniform(pause_ms / 2, pause_ms) / 1000)
            pause_ms = min(2 * pause_ms, self._longest_pause_ms)

    async def _try(self, host: str, port: int) -> bool:
        """Run a link until it ends, and return whether it had come up."""
        try:
            end = await self._run(host, port)
        except (OSError, ValueError, NegotiationError, ParleyError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            self._report(host, port, cause or "there was no answer in time")
            return False
        self.router = self.router if end.peer is None else end.peer.name
        if end.came_up or (end.error and self._node.is_routine(end.error)):
            self.problem = str(end.error or "the connection was lost")
            self._reported.clear()
        else:
            self._report(host, port, str(end.error or "the connection ended during the login"))
        return end.came_up

    async def _run(self, host: str, port: int) -> CallingEnd:
        url, ended = self._url, asyncio.Event()
        served = self._net.offers.served(FAMILY)
        offered = self._net.kernel.pins.offered(FAMILY, served, url.version)
        if not offered or not self._node.offered(ROUTE_FAMILY):
            raise Unsupported(f"every {FAMILY} or {ROUTE_FAMILY} stack is retired")
        by_certificate = url.tls and bool(url.cert_file) and not url.has_user
        scram = None if by_certificate else ScramCaller(url.user, self._files.password())
        options = DialOptions(
            scram=scram, cost=self.cost, loopback_only=bool(scram) and url.user == GUEST
        )

        def make(wire: Wire, stack: Any) -> CallingEnd:
            if self._stopped:
                raise ConnectionForced("the link was removed")
            self.end = CallingEnd(wire, stack, self._node, options)
            self.end.on_lost = ended.set
            return self.end

        await self._net.dial_native(host, port, self._files.tls_context(), offered, make)
        await ended.wait()
        assert self.end is not None
        return self.end

    def _report(self, host: str, port: int, problem: str) -> None:
        if problem != self._reported.get((host, port)):
            log.warning("cannot link to %s, and will keep trying: %r", self.shown_url, problem)
        self.problem = self._reported[host, port] = problem
