"""This cache, outside the repository, keeps what other languages' package managers download.

It keeps what they build, too.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path


def cached(kind, identity, fill):
    """Return the folder for this identity, which `fill` fills once while other workers wait."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "parleymq-tests"
    home.mkdir(parents=True, exist_ok=True)
    folder = home / f"{kind}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / "complete").touch()
    return folder


def output_of(command, timeout=100, **options):
    """Run a command, which must succeed, and return what it printed."""
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout
