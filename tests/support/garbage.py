"""Checks that a router process frees what has ended by reference counts alone."""

import collections
import contextlib
import json
import re
import signal
import time

from testbed.waiting import eventually

PLUGIN = ("--plugin", "tests.support.garbage_plugin")


def census(router):
    """The cycles that were left since the last census, and how many of each class are alive."""

    def reports():
        return re.findall(r"^census (.*)\n", router.log(), re.MULTILINE)

    before = len(reports())
    router.process.send_signal(signal.SIGUSR1)
    report = json.loads(eventually(lambda: reports()[before:])[0])
    return report["cycles"], collections.Counter(report["alive"])


@contextlib.contextmanager
def all_freed(router, patience_seconds=30):
    """Whatever the block makes in the router must go again, and leave no reference cycle."""
    _, before = census(router)
    yield
    deadline = time.monotonic() + patience_seconds
    while True:
        cycles, alive = census(router)
        assert not cycles, "\n".join(["cycles were left:", *cycles])
        if alive <= before:
            break
        assert time.monotonic() < deadline, f"still alive: {dict(alive - before)}"
    assert "Traceback" not in router.log()
