"""This benchmark measures what a stream of 20 GB costs, and how streams of other shapes are kept.

Messages have 1,000 bytes in the long stream, and 100 in the others. "Cold" means that the kernel
was told to drop the data folder from its cache. A restart follows `kill -9`.
"""

import os
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Final

import parleymq
from benchmarks.harness import Bench, Result, at_most
from parleymq.admin import Admin
from testbed import stream
from testbed.bystander import Bystander
from testbed.processes import RouterProcess

LONG_COUNT: Final = 20_000_000
REPLAYED_COUNT: Final = 4_000_000
SINGLE_COUNT: Final = 50_000
SMALL_STREAMS: Final = 200
_BATCH: Final = 500
_WINDOW: Final = 16
_BY_TIME: Final = 5
_SMALL: Final = stream.entry(bytes(100))


def run(bench: Bench) -> Iterator[Result]:
    with bench.new_router() as router:
        empty_seconds, empty_bytes = _restart_seconds(router), _resting_bytes(router)
        began, ended = _fill(router)
        yield Result("fill a stream of 20 GB", "MB/s", LONG_COUNT / 1000 / (ended - began))
        added = (_resting_bytes(router) - empty_bytes) / 1e6
        yield Result("memory that it adds, after filling", "MB", added, target=at_most(20))
        added = _restart_seconds(router) - empty_seconds
        yield Result("time that it adds to a cold restart", "s", added, target=at_most(1))
        added = (_resting_bytes(router) - empty_bytes) / 1e6
        yield Result("memory that it adds, after a restart", "MB", added, target=at_most(20))
        chance = random.Random(bench.seed)
        slowest = max(_seek_seconds(router, chance.uniform(began, ended - 1)) for _ in range(50))
        yield Result("slowest of 50 cold seeks by time", "ms", 1000 * slowest, target=at_most(50))
        _drop_cache(router)
        with Bystander(router) as bystander:
            yield Result("cold replay", "MB/s", _replay_rate(router, REPLAYED_COUNT) / 1000)
            waited = 1000 * bystander.worst()[0]
        yield Result("another client's longest wait meanwhile", "ms", waited, target=at_most(50))
    for shape in (_one_at_a_time, _many_small, _beside_a_queue):
        with bench.new_router() as router, stream.connect(router.port) as peer:
            yield from shape(router, peer)


def _one_at_a_time(router: RouterProcess, peer: stream.StreamPeer) -> Iterator[Result]:
    _create(peer, "s")
    _publish(peer, stream.publish_frame(0, [_SMALL]), 1, SINGLE_COUNT, 1)
    rate = statistics.median(_replay_rate(router, SINGLE_COUNT) for _ in range(5))
    yield Result("replay what was written one message at a time", "msg/s", rate)


def _many_small(router: RouterProcess, peer: stream.StreamPeer) -> Iterator[Result]:
    for number in range(SMALL_STREAMS):
        _create(peer, str(number), number)
    frames = b"".join(stream.publish_frame(number, [_SMALL]) for number in range(SMALL_STREAMS))
    before, rounds = _store_figure(router, "syncs"), 200
    _publish(peer, frames, SMALL_STREAMS, rounds, 1)
    syncs = (_store_figure(router, "syncs") - before) / rounds
    yield Result(f"a message to each of {SMALL_STREAMS} streams", "syncs", syncs)


def _beside_a_queue(router: RouterProcess, peer: stream.StreamPeer) -> Iterator[Result]:
    """3 GB pass through a queue that holds 20 MB, while the stream gets a twentieth of that."""
    _create(peer, "s")
    frame, bodies, rounds = stream.publish_frame(0, [_SMALL] * 2000), [bytes(20_000)] * 200, 750
    with parleymq.connect(router.url) as connection, Admin(router.url) as admin:
        admin.create("/queues/q", arguments={"x-max-length": 5 * len(bodies)})
        producer = connection.session().producer("q")
        with ThreadPoolExecutor(1) as pool:
            for _ in range(rounds):
                sending = pool.submit(producer.send_many, bodies)
                _publish(peer, frame, 2000, 1, 1)
                sending.result()
    time.sleep(3)
    copies = _store_figure(router, "stream_messages_copied") / (2000 * rounds)
    yield Result("copies of each message of a stream beside a busy queue", "", copies)


def _create(peer: stream.StreamPeer, name: str, publisher: int = 0) -> None:
    peer.ok("create", stream=name)
    peer.ok("declare_publisher", stream=name, publisher=publisher)


def _publish(peer: stream.StreamPeer, frames: bytes, count: int, rounds: int, window: int) -> None:
    unconfirmed = 0
    for left in reversed(range(rounds)):
        peer.socket.sendall(frames)
        unconfirmed += count
        while unconfirmed > count * min(window - 1, left):
            unconfirmed -= len(peer.expect("publish_confirm")["ids"]) // 8


def _fill(router: RouterProcess) -> tuple[float, float]:
    frame = stream.publish_frame(0, [stream.entry(os.urandom(1000)) for _ in range(_BATCH)])
    with stream.connect(router.port) as peer:
        _create(peer, "s")
        began = time.time()
        _publish(peer, frame, _BATCH, LONG_COUNT // _BATCH, _WINDOW)
    return began, time.time()


def _replay_rate(router: RouterProcess, count: int) -> float:
    with stream.connect(router.port) as peer:
        began, offset = time.monotonic(), 0
        peer.ok("subscribe", stream="s", start=stream.FIRST, credit=10)
        while offset < count:
            chunk = peer.expect("deliver")
            assert chunk["offset"] == offset
            offset += chunk["records"]
            peer.send("credit", credit=1)
        return offset / (time.monotonic() - began)


def _seek_seconds(router: RouterProcess, moment: float) -> float:
    _drop_cache(router)
    with stream.connect(router.port) as peer:
        began, moment_ms = time.monotonic(), int(1000 * moment)
        peer.ok("subscribe", stream="s", start=(_BY_TIME, moment_ms), credit=1)
        assert 0 <= peer.expect("deliver")["timestamp"] - moment_ms < 5000
        return time.monotonic() - began


def _restart_seconds(router: RouterProcess) -> float:
    times = []
    for _ in range(3):
        router.kill()
        _drop_cache(router)
        began = time.monotonic()
        router.start()
        times.append(time.monotonic() - began)
    return statistics.median(times)


def _resting_bytes(router: RouterProcess) -> int:
    time.sleep(3)
    return int(router.memory_bytes())


def _store_figure(router: RouterProcess, name: str) -> int:
    with Admin(router.url) as admin:
        return int(admin.get("/store")[name])


def _drop_cache(router: RouterProcess) -> None:
    for path in [*router.data.glob("*.segment"), *router.data.glob("*.index")]:
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
