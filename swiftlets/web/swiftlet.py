"""The Web Swiftlet. It binds at once, but loads its server only when the first request comes."""

import asyncio
import importlib
import re
from typing import Any

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.urls import host_and_port
from parleymq.swiftlets.kernel.kernel import StartError, Swiftlet
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.net.listener import bind
from parleymq.swiftlets.net.swiftlet import NetSwiftlet


@attrs.frozen(kw_only=True)
class WebSettings:
    port: int = setting(15672, "The HTTP port. 0 picks a free one.", flag="http-port", most=65535)
    hosts: tuple[str, ...] = setting(
        (),
        "A name by which browsers and tools reach the HTTP port, besides localhost and addresses.",
        flag="http-host",
    )
    websocket_origins: tuple[str, ...] = setting(
        (),
        "The origin of another site whose pages may connect to /ws, such as https://app.example.",
        flag="websocket-origin",
    )
    max_connections: int = setting(
        1000,
        "The most HTTP connections at once; fewer where open files are limited.",
        flag="http-max-connections",
        least=1,
    )
    session_ms: int = setting(
        8 * 3_600_000, "How long a login to the Explorer lasts.", flag="http-session-ms", least=1000
    )
    metrics_queues: int = setting(
        1000, "The most queues with series of their own in /metrics.", flag="metrics-queues"
    )
    metrics_rabbitmq_names: bool = setting(
        False, "Also serve the metrics under RabbitMQ's names.", flag="metrics-rabbitmq-names"
    )


class WebSwiftlet(Swiftlet[WebSettings]):
    name = "web"
    # An instance that stands by starts nothing else, and must still answer health checks.
    before = ("store",)
    settings_class = WebSettings

    async def start(self) -> None:
        for origin in self.settings.websocket_origins:
            if not re.fullmatch(r"[A-Za-z][\w+.-]*://[\w.:\[\]-]*/?", origin, re.ASCII):
                advice = "write SCHEME://HOST or SCHEME://HOST:PORT, with no path or wildcard"
                raise StartError(f"{origin!r} in web.websocket_origins is no origin; {advice}")
        self._net = self.kernel.get(NetSwiftlet)
        # Try the broker's port first: if both ports are taken, that is the one to report.
        for listening in self._net.bind():
            listening.close()
        host = self._net.settings.bind
        self._listening = bind(self.kernel, host, self.settings.port, "--http-port")
        self.address: tuple[str, int] = self._listening.getsockname()[:2]
        self._serving = asyncio.create_task(self._serve())

    async def stop(self) -> None:
        self._serving.cancel()
        await asyncio.wait([self._serving])
        self._listening.close()

    def addresses(self) -> list[str]:
        return [f"{'http' if self._net.tls is None else 'https'}://{host_and_port(self.address)}"]

    async def _serve(self) -> None:
        loop, called = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._listening.fileno(), called.set)
        try:
            await called.wait()
        finally:
            loop.remove_reader(self._listening.fileno())
        # Importing aiohttp takes as long as all the rest of start-up.
        server = await asyncio.to_thread(importlib.import_module, f"{__package__}.server")
        await server.serve(self.kernel, self.settings, self._listening)


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [WebSwiftlet]
