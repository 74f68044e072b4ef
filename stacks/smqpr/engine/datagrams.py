"""Small requests between routers. They are never stored, they expire, and they may be lost.

They go ahead of the streams, so neither a backlog nor a low disk holds them up.
"""

import collections
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.errors import LimitExceeded, NotFound
from parleymq.stacks.model.route import MAX_HOPS

MAX_PAYLOAD_BYTES: Final = 8 * 2**20
MAX_WAITING_BYTES: Final = 64 * 2**20
_OVERHEAD_BYTES: Final = 512


@attrs.frozen
class Datagram:
    origin: str
    """The router that claims to have sent it. The routers on the way could have changed this."""
    service: str
    payload: bytes
    loopback: bool
    """Whether the sender was a loopback client, and every link on the way was loopback too."""


class DatagramQueue:
    """The datagrams that wait for one link's socket."""

    def __init__(self, link: FramedEndpoint) -> None:
        self._link = link
        self._waiting: collections.deque[tuple[int, int, dict[str, Any]]] = collections.deque()
        self._bytes = 0

    def add(self, fields: dict[str, Any]) -> bool:
        """Queue a datagram, or return False if the queue is full."""
        size = _OVERHEAD_BYTES + sum(len(fields[n]) for n in ("payload", "service", "origin"))
        if self._bytes + size > MAX_WAITING_BYTES:
            return False
        self._bytes += size
        self._waiting.append((self._link.wire.monotonic_ms() + fields["ttl_ms"], size, fields))
        self.pump()
        return True

    def pump(self) -> None:
        wire = self._link.wire
        while self._waiting:
            ends_ms, size, fields = self._waiting[0]
            ttl_ms = ends_ms - wire.monotonic_ms()
            if ttl_ms > 0:
                if wire.congested:
                    return
                self._link.send("datagram", fields | {"ttl_ms": ttl_ms})
            self._waiting.popleft()
            self._bytes -= size


class Datagrams:
    """Sends, forwards and delivers one router's datagrams."""

    def __init__(
        self,
        name: str,
        queue_towards: Callable[[str], DatagramQueue | None],
        later: Callable[[int, Callable[[], None]], object],
    ) -> None:
        self.dropped = 0
        self._name = name
        self._queue_towards = queue_towards
        self._later = later
        self._services: dict[str, Callable[[Datagram], None]] = {}

    def serve(self, service: str, handler: Callable[[Datagram], None]) -> None:
        self._services[service] = handler

    def send(
        self, router: str, service: str, payload: bytes, ttl_ms: int = 10_000, loopback: bool = True
    ) -> None:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise LimitExceeded(
                f"a datagram of {len(payload)} bytes is over the limit of {MAX_PAYLOAD_BYTES}"
            )
        if router == self._name:
            self._later(0, lambda: self._deliver(Datagram(router, service, payload, loopback)))
            return
        queue = self._queue_towards(router)
        if queue is None:
            raise NotFound(f"there is no route to router {router!r}")
        fields = {"origin": self._name, "router": router, "service": service, "payload": payload}
        self.dropped += not queue.add(fields | {"ttl_ms": ttl_ms, "hops": 0, "loopback": loopback})

    def receive(self, fields: dict[str, Any], loopback_link: bool) -> None:
        loopback = fields["loopback"] and loopback_link
        if len(fields["payload"]) > MAX_PAYLOAD_BYTES or fields["hops"] >= MAX_HOPS:
            self.dropped += 1
        elif fields["router"] == self._name:
            self._deliver(
                Datagram(fields["origin"], fields["service"], fields["payload"], loopback)
            )
        else:
            queue = self._queue_towards(fields["router"])
            onward = fields | {"hops": fields["hops"] + 1, "loopback": loopback}
            self.dropped += queue is None or not queue.add(onward)

    def _deliver(self, datagram: Datagram) -> None:
        if datagram.service in self._services:
            self._services[datagram.service](datagram)
        else:
            self.dropped += 1
