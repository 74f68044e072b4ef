"""What the operating system says of this process."""

import os
import resource
from pathlib import Path

from parleymq.swiftlets.kernel.container import memory_limit_bytes


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def max_resident_bytes() -> int:
    """Return the memory of the container, or else of the machine."""
    return memory_limit_bytes() or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")


def open_files() -> int:
    # Since Linux 6.2 the folder's size is this count, and listing many sockets takes long.
    return os.stat("/proc/self/fd").st_size or len(os.listdir("/proc/self/fd"))


def max_files() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
