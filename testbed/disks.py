"""This module gives a router a real file system of a chosen size."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from testbed import programs


def small_disk(folder, size_bytes):
    """Mount a tmpfs on the folder, or skip the test if this user may not."""
    return _mounted(folder, "-t", "tmpfs", "-o", f"size={size_bytes}", "none")


@contextlib.contextmanager
def small_ext4_disk(folder, size_bytes):
    """Mount ext4 on the folder. Unlike a tmpfs, it sets space aside without clearing it.

    Its image is in memory, since a sync through two file systems is slower than any disk's.
    """
    with (
        tempfile.TemporaryDirectory() as below,
        small_disk(Path(below), 2 * size_bytes),
        tempfile.NamedTemporaryFile(dir=below) as image,
    ):
        image.truncate(size_bytes)
        options = ["-q", "-m", "0", "-N", "4096", "-O", "^has_journal"]
        subprocess.run([programs.require("mkfs.ext4"), *options, image.name], check=True)
        with _mounted(folder, "-o", "loop", image.name):
            yield folder


@contextlib.contextmanager
def _mounted(folder, *arguments):
    folder.mkdir(parents=True, exist_ok=True)
    command = [programs.require("mount"), *arguments, folder]
    mounting = subprocess.run(command, capture_output=True, text=True, check=False)
    if mounting.returncode:
        programs.unavailable(f"a small disk cannot be mounted: {mounting.stderr.strip()}")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
