"""This module describes a load, and the ports of the broker that it is sent to."""

import random
import ssl
from pathlib import Path
from typing import Final

import attrs

LARGE_BYTES: Final = 64 * 1024
_RING_BYTES: Final = 4 * 2**20


@attrs.frozen(kw_only=True)
class Workload:
    """A load has pairs of a confirming publisher and an acknowledging consumer, a queue each."""

    publisher: str = "0-9-1"
    consumer: str = "0-9-1"
    size: int = 100
    headers: int = 0
    window: int = 1000
    prefetch: int = 1000
    pairs: int = 1
    copies: int = 1
    """Each message goes to this many queues, and each queue has its own consumer connection."""
    backlog: int = 0
    """If this is not 0, this many messages are published before any is consumed."""
    persistent: bool = False
    tls: bool = False

    def __str__(self) -> str:
        ends = dict.fromkeys((self.publisher, self.consumer))
        parts = {
            " to ".join(ends): True,
            _size(self.size): True,
            f"{self.headers} headers": self.headers,
            f"window {self.window:,}": self.window != 1000,
            f"prefetch {self.prefetch:,}": self.prefetch != 1000,
            f"{self.pairs:,} pairs": self.pairs > 1,
            f"{self.copies:,} copies": self.copies > 1,
            f"{self.backlog:,} waiting": self.backlog,
            "synced": self.persistent,
            "TLS": self.tls,
        }
        return ", ".join(part for part, applies in parts.items() if applies)

    @property
    def queue_arguments(self) -> dict[str, str]:
        """Only RabbitMQ's quorum queues sync before they confirm."""
        return {"x-queue-type": "quorum"} if self.persistent else {}

    def body(self) -> bytes:
        return random.Random(self.size).randbytes(self.size)

    def header_tables(self) -> list[dict[str, str]]:
        """Return the headers of the messages that a publisher sends in rotation.

        If the load has headers, no two tables in a row are the same.
        """
        fitting = _RING_BYTES // self.pairs // (self.size + 30 * self.headers + 100)
        return [
            {f"header-{key}": f"{number * (key + 1):012}" for key in range(self.headers)}
            for number in range(max(1 + bool(self.headers), min(fitting, 2000)))
        ]


@attrs.frozen
class BrokerPorts:
    """A broker listens on these ports. `authority` is the CA file that verifies its certificate."""

    port: int
    tls_port: int = 0
    authority: Path | None = None

    def port_and_tls(self, load: Workload) -> tuple[int, ssl.SSLContext | None]:
        if load.tls:
            return self.tls_port, ssl.create_default_context(cafile=self.authority)
        return self.port, None


def _size(size: int) -> str:
    for unit, bytes_in_unit in (("MB", 10**6), ("KiB", 1024)):
        if size >= bytes_in_unit:
            return f"{size / bytes_in_unit:.3g} {unit}"
    return f"{size} B"
