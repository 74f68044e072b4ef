"""This module gives a router a real file system of a chosen size."""

import contextlib
import subprocess

from testbed import programs


@contextlib.contextmanager
def small_disk(folder, size_bytes):
    """Mount a tmpfs on the folder, or skip the test if this user may not."""
    folder.mkdir(parents=True, exist_ok=True)
    command = [programs.require("mount"), "-t", "tmpfs", "-o", f"size={size_bytes}", "none", folder]
    mounting = subprocess.run(command, capture_output=True, text=True, check=False)
    if mounting.returncode:
        programs.unavailable(f"a small disk cannot be mounted: {mounting.stderr.strip()}")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
