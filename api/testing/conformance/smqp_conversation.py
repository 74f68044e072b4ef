"""Records one deterministic conversation between the real ends of a client stack."""

import asyncio
import contextlib
import decimal
import secrets
import select
import socket
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partialmethod
from typing import Any

import pytest

from parleymq import startup
from parleymq.client.blocking import connect
from parleymq.embedded import Router
from parleymq.negotiation import Answer, Hello, Pins
from parleymq.stacks.kit.codec import LENGTH_BYTES, Codec
from parleymq.stacks.kit.scram import ScramCaller
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.kit.verifier import Verifier
from parleymq.swiftlets.kernel.clock import Clock, LoopClock

from ..networks import PATIENCE_SECONDS
from .raw_client import RawClient, RecordedFrame
from .rig import take
from .samples import NOW_MS
from .smqp_script import MAX_MESSAGE_BYTES, Script


class _StoppedClock(Clock):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._real = LoopClock(loop)

    def now_ms(self) -> int:
        return NOW_MS

    def monotonic_ms(self) -> int:
        return 0

    def call_later(self, delay_ms: int, callback: Any) -> Any:
        return self._real.call_later(delay_ms, callback)

    def offload(self, worker: str, job: Any, done: Any) -> None:
        self._real.offload(worker, job, done)

    def close(self) -> None:
        self._real.close()


def converse(stack: TableStack, modules: Sequence[str]) -> list[RecordedFrame]:
    options: dict[str, Any] = {"plugin": list(modules), "net_max_message_bytes": MAX_MESSAGE_BYTES}
    with _nothing_random(), Router(release=stack.version, **options) as router:
        frames = _real_client(router, stack)
        with RawClient(router.port, stack, NOW_MS) as client:
            Script(router, client).play()
    return frames + client.frames


@contextlib.contextmanager
def _nothing_random() -> Iterator[None]:
    salted = Verifier.of
    with pytest.MonkeyPatch.context() as patches:
        patch = patches.setattr
        patch(startup, "LoopClock", _StoppedClock)
        patch(secrets, "token_hex", lambda size=32: "ab" * size)
        patch(secrets, "token_urlsafe", lambda size=32: "client")
        patch(ScramCaller, "__init__", partialmethod(ScramCaller.__init__, nonce="nonce"))
        patch(Verifier, "of", staticmethod(lambda text, *_: salted(text, bytes(16))))
        yield


def _real_client(router: Router, stack: TableStack) -> list[RecordedFrame]:
    """Record the real client, for its SCRAM login and the native format's encoding."""
    body = {"price": decimal.Decimal("19.90"), "id": uuid.UUID(int=7), "huge": 2**70, "raw": b"\0"}
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        listener.settimeout(PATIENCE_SECONDS)
        tapped = thread.submit(_tap, listener, router.port)
        url = f"smqp://127.0.0.1:{listener.getsockname()[1]}"
        with connect(url, pins=Pins({}, {}), registry=router.kernel.registry) as connection:
            session = connection.session()
            session.producer("real").send(
                body,
                properties={"region": "eu"},
                priority=7,
                message_id="m",
                correlation_id=b"c",
                reply_to="answers",
                type="order",
                content_type="application/x-order",
                content_encoding="identity",
                app_id="shop",
                timestamp=1.5,
            )
            assert take(session.consumer("real", prefetch=10)).body == body
        up, down = tapped.result()
    hello, answer = Hello.decode(up), Answer.decode(down)
    assert hello is not None and answer is not None
    return [*_split(stack, ">", hello[1]), *_split(stack, "<", answer[1])]


def _tap(listener: socket.socket, port: int) -> tuple[bytes, bytes]:
    """Pass one connection on to the router, and return what each side sent."""
    with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as router:
        sent = {client: b"", router: b""}
        while ready := select.select(list(sent), [], [], PATIENCE_SECONDS)[0]:
            if not (data := ready[0].recv(2**16)):
                break
            sent[ready[0]] += data
            (router if ready[0] is client else client).sendall(data)
        return sent[client], sent[router]


def _split(stack: TableStack, direction: str, data: bytes) -> Iterator[RecordedFrame]:
    while data:
        end = LENGTH_BYTES + int.from_bytes(data[:LENGTH_BYTES])
        yield direction, Codec(stack.table).decode(data, LENGTH_BYTES, end, NOW_MS).name, data[:end]
        data = data[end:]
