"""The metrics of every instance. A standby gives them without a login, so they hold no names."""

import time
from collections.abc import Iterator

from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.net.tls import Tls, certificates
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from . import process
from .text import Family, labels, single


def families(kernel: Kernel) -> Iterator[Family]:
    yield single("cpu_seconds_total", "CPU time of the process.", time.process_time())
    yield single("resident_bytes", "Memory of the process.", process.resident_bytes())
    yield single("open_files", "Open files and sockets.", process.open_files())
    yield single("max_files", "How many may be open.", process.max_files())
    yield single("disk_free_bytes", "Room on the store's disk.", _free_bytes(kernel))
    watched, now = kernel.reloader.all(), time.time()
    ends: dict[str, float] = {}
    for tls in (each.value for each in watched if isinstance(each.value, Tls)):
        for each in tls.certificates:
            use = "listener" if tls.is_server else "outgoing"
            at = labels(use=use, kind="authority" if each.is_authority else "certificate")
            ends[at] = min(ends.get(at, each.ends), each.ends)
    yield Family(
        "certificate_expiry_timestamp_seconds", "When the first of them expires.", ends.items()
    )
    yield single(
        "certificates_expiring",
        "Certificates in use that are due for renewal, or have expired.",
        sum(each.expires_soon(now) for each in certificates(kernel.reloader)),
    )
    yield single(
        "reloads_failing",
        "Certificates and secrets whose new files cannot be used.",
        sum(bool(each.problem) for each in watched),
    )


def _free_bytes(kernel: Kernel) -> int | None:
    try:
        return kernel.get(StoreSwiftlet).disk.space()[0]
    except OSError:
        return None
