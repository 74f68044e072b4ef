"""The threads of a soak. Each repeats one job, and outlives the routers that it talks to."""

import contextlib
import random
import threading
import time
import traceback
from typing import NamedTuple

from .clients import BREAKS


class Site(NamedTuple):
    """A way to a router."""

    name: str
    ports: list[int]
    release: int
    steady: bool = False
    """No fault is aimed at it, so a connection that breaks is the router's doing."""


class Crew:
    def __init__(self, ledger, seed):
        self.ledger = ledger
        self.quiet = threading.Event()
        """Set when only consumers go on."""
        self.done = threading.Event()
        self._seed = seed
        self._threads = []
        self._unproven = set()

    def hire(self, name, site, job, pause, drains=False):
        """`job(chance)` is run again and again, about `pause` seconds apart."""
        until = self.done if drains else self.quiet
        chance = random.Random(f"{self._seed} {name} {site.name}")
        name = f"{name} on {site.name}"

        def work():
            while not until.wait(chance.uniform(0, 2 * pause)):
                try:
                    job(chance)
                    self._unproven.discard(name)
                except BREAKS as error:
                    self.ledger.count("broken connections")
                    if site.steady:
                        self.ledger.fault(f"{name} broke: {error!r}")
                    until.wait(0.5)
                except Exception:
                    self.ledger.fault(f"{name} failed: {traceback.format_exc(-3)}")
                    until.wait(1)

        self._unproven.add(name)
        self._threads.append(threading.Thread(target=work, name=name, daemon=True))
        self._threads[-1].start()

    def produce(self, name, site, connect, destination, sinks_of, pause=0.5, finish=None):
        """`finish(client)` commits, where sending alone confirms nothing."""

        def job(chance):
            with contextlib.closing(connect(site.ports)) as client:
                client.open_sender(destination)
                for _ in range(chance.randint(1, 200)):
                    count = chance.choice([1, 1, 2, 12])
                    numbers = [self.ledger.issue(sinks_of) for _ in range(count)]
                    client.send(numbers)
                    if finish is not None:
                        finish(client)
                    self.ledger.confirm(numbers)
                    self._unproven.discard(f"{name} on {site.name}")
                    if self.quiet.wait(chance.uniform(0, 2 * pause)):
                        return

        self.hire(name, site, job, 0.1)

    def consume(self, name, site, connect, source, sink=None, handle=None, **options):
        """`handle(client, delivery, chance)` replaces recording and accepting."""

        def job(chance):
            with contextlib.closing(connect(site.ports)) as client:
                client.subscribe(source, **options)
                leaves_at = time.monotonic() + chance.uniform(1, 60)
                while time.monotonic() < leaves_at and not self.done.is_set():
                    if delivery := client.receive():
                        if handle is None:
                            self.record(sink or f"{source}@{site.name}", delivery)
                        else:
                            handle(client, delivery, chance)
                        self._unproven.discard(f"{name} on {site.name}")

        self.hire(name, site, job, 0.1, drains=True)

    def record(self, sink, delivery):
        self.ledger.receive(sink, delivery.body, delivery.redelivered)
        delivery.accept()

    def unproven(self):
        """The jobs that have not yet got anything done."""
        return sorted(self._unproven)

    def dismiss(self):
        self.quiet.set()
        self.done.set()
        deadline = time.monotonic() + 90
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                self.ledger.fault(f"{thread.name} hangs")
