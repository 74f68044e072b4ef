"""This benchmark measures what a topic permission costs a publisher.

Speed is messages published and delivered for each second of the router's CPU time. They are small,
transient and never acknowledged, and each has another key than the one before, so the check is as
large a share of the work as it can be.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Final

from pika.spec import Basic

from benchmarks._bulk import consume, send_frames
from benchmarks.generator.amqp091 import message
from benchmarks.harness import Bench, Result, at_least
from parleymq.admin import Admin
from testbed.amqp091 import Peer, method_frame
from testbed.bystander import cpu_seconds
from testbed.processes import RouterProcess

LEAST_SHARE: Final = 0.95
_PUBLISHED: Final = 200_000
_ROUNDS: Final = 9
_KEYS: Final = 20_000
_LAST: Final = b"the last one"
_PATTERNS: Final = {
    "prefix": r"^{username}\.",
    "choice": r"^(?:{vhost}|{username})\.[a-z]+\..*$",
    "whole": r"^{username}\.[a-z]+\.\d+$",
}


def run(bench: Bench) -> Iterator[Result]:
    with bench.new_router() as router, Admin(router.url, timeout=60) as admin:
        admin.create("/queues/q")
        admin.create("/bindings", source="amq.topic", destination="q", key="#")
        rates: dict[str, list[float]] = {name: [] for name in ("nobody", *_PATTERNS)}
        for name in rates:
            admin.create(f"/users/{name}", password="pw", tags=["administrator"])
        for name, pattern in _PATTERNS.items():
            admin.create(f"/topic_permissions/{name}/amq.topic", write=pattern)
        for _ in range(_ROUNDS):
            for name, taken in rates.items():
                taken.append(_rate(router, name))
    free = max(rates["nobody"])
    yield Result("without a topic permission", "msg/CPU s", free)
    for name, pattern in _PATTERNS.items():
        yield Result(f"  with {pattern}", "x", max(rates[name]) / free, None, at_least(LEAST_SHARE))


def _rate(router: RouterProcess, user: str) -> float:
    frames = [message("amq.topic", f"{user}.sales.{number}") for number in range(_KEYS)]
    with Peer(router.port) as peer:
        peer.greet().log_in(response=f"\0{user}\0pw".encode()).open("/")
        _pass_through(peer, user, frames)
        began = cpu_seconds(router.process.pid)
        _pass_through(peer, user, itertools.islice(itertools.cycle(frames), _PUBLISHED))
        return _PUBLISHED / (cpu_seconds(router.process.pid) - began)


def _pass_through(peer: Peer, user: str, frames: Iterable[bytes]) -> None:
    send_frames(peer, itertools.chain(frames, [message("amq.topic", f"{user}.sales.0", _LAST)]))
    peer.socket.sendall(method_frame(consume("q", consumer_tag="c", no_ack=True)))
    tail = b""
    while not tail[:-1].endswith(_LAST):
        if not (data := peer.socket.recv(2**20)):
            raise ConnectionError("the router closed the connection")
        tail = tail[-len(_LAST) :] + data[-2 * len(_LAST) :]
    peer.socket.sendall(method_frame(Basic.Cancel(consumer_tag="c", nowait=True)))
