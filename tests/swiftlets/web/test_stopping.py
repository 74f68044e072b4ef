"""The HTTP server stops at each switchover, while a load balancer keeps probing it."""

import asyncio
import socket
import types

import pytest
import uvloop
from aiohttp import web

from parleymq.swiftlets.web.connection_limiter import ConnectionLimiter

NET = types.SimpleNamespace(
    tls=None,
    proxies=types.SimpleNamespace(include=lambda host: False),
    settings=types.SimpleNamespace(handshake_ms=1000),
)


async def answer(request):
    await asyncio.sleep(0)
    return web.Response()


async def stop_after(steps):
    server = web.Server(answer)
    with (
        socket.create_server(("127.0.0.1", 0)) as listening,
        socket.create_connection(listening.getsockname()) as client,
    ):
        listening.setblocking(False)
        client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        admitting = asyncio.create_task(ConnectionLimiter(10, NET).admit(listening, server))
        for step in range(steps + 20):
            if step == steps:
                admitting.cancel()
            await asyncio.sleep(0)
        await server.shutdown(0.1)


@pytest.mark.parametrize("steps", range(8))
def test_a_request_that_comes_as_the_server_stops_logs_no_error(steps, caplog):
    uvloop.run(stop_after(steps))
    assert [record.exc_info for record in caplog.records if record.exc_info] == []
