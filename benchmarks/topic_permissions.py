"""This benchmark measures what a topic permission costs a publisher.

Speed is messages published and delivered for each second of the router's CPU time. They are small,
transient and never acknowledged, and each has another key than the one before, so the check is as
large a share of the work as it can be. The keys either fit the cache of routes, or never repeat.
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
_CACHED_KEYS: Final = 20_000
_FREE: Final = "nobody"
_LAST: Final = b"the last one"
_PATTERNS: Final = {
    "prefix": r"^{username}\.",
    "choice": r"^(?:{vhost}|{username})\.[a-z]+\..*$",
    "entire": r"^{username}\.[a-z]+\.\d+$",
}


def run(bench: Bench) -> Iterator[Result]:
    with bench.new_router() as router, Admin(router.url, timeout=60) as admin:
        admin.create("/queues/q")
        admin.create("/bindings", source="amq.topic", destination="q", key="#")
        for name in (_FREE, *_PATTERNS):
            admin.create(f"/users/{name}", password="pw", tags=["administrator"])
        for name, pattern in _PATTERNS.items():
            admin.create(f"/topic_permissions/{name}/amq.topic", write=pattern)
        for keys, kind in ((_CACHED_KEYS, f"{_CACHED_KEYS} keys"), (_PUBLISHED, "every key new")):
            yield from _compare(router, keys, kind)


def _compare(router: RouterProcess, keys: int, kind: str) -> Iterator[Result]:
    frames = {
        name: [message("amq.topic", f"{name}.sales.{number}") for number in range(keys)]
        for name in (_FREE, *_PATTERNS)
    }
    best = dict.fromkeys(frames, 0.0)
    for _ in range(_ROUNDS):
        for name in frames:
            best[name] = max(best[name], _rate(router, name, frames[name]))
    yield Result(f"without a topic permission, {kind}", "msg/CPU s", best[_FREE])
    for name, pattern in _PATTERNS.items():
        yield Result(
            f"  with {pattern}", "x", best[name] / best[_FREE], None, at_least(LEAST_SHARE)
        )


def _rate(router: RouterProcess, user: str, frames: list[bytes]) -> float:
    with Peer(router.port) as peer:
        peer.greet().log_in(response=f"\0{user}\0pw".encode()).open("/")
        _pass_through(peer, user, frames[-_CACHED_KEYS:])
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
