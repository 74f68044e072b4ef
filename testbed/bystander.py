"""A bystander makes small round trips to a router from a process of its own, and keeps the worst.

It measures how much of the router's own time passes during one round trip. That figure holds on a
busy machine too, where the time on the clock says little.
"""

import multiprocessing
import time
from pathlib import Path

from pika.spec import Exchange

from testbed.amqp091 import Peer, method_frame

_ASK = method_frame(Exchange.Declare(exchange="amq.direct", passive=True))
_PAUSE_SECONDS = 0.002


def cpu_seconds(pid):
    """Return the CPU time of a process's main thread, which in a router serves the clients."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


class Bystander:
    """Within `with`, `worst()` returns the seconds on the clock and of the router's CPU."""

    def __init__(self, router, login=b"\0guest\0guest"):
        context = multiprocessing.get_context("forkserver")
        self._pipe, theirs = context.Pipe()
        arguments = (router.port, login, router.process.pid, theirs)
        self._process = context.Process(target=_stand_by, args=arguments, daemon=True)
        self._theirs = theirs

    def __enter__(self):
        self._process.start()
        self._theirs.close()
        self._pipe.recv()
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.join()

    def worst(self):
        """Return the figures since the last call. This raises EOFError if it was cut off."""
        self._pipe.send(None)
        return self._pipe.recv()


def _unscheduled_seconds():
    return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9


def _stand_by(port, login, pid, pipe):
    with Peer(port).greet().log_in(response=login).open() as peer:
        peer.socket.settimeout(300)
        pipe.send(None)
        while True:
            waited = busy = 0.0
            while not pipe.poll(_PAUSE_SECONDS):
                began, unscheduled, used = (
                    time.monotonic(),
                    _unscheduled_seconds(),
                    cpu_seconds(pid),
                )
                peer.socket.sendall(_ASK)
                peer.reply()
                waited = max(waited, time.monotonic() - began)
                # While the bystander itself waits for a core, the router is not what holds it up.
                busy = max(busy, cpu_seconds(pid) - used - (_unscheduled_seconds() - unscheduled))
            pipe.recv()
            pipe.send((waited, busy))
