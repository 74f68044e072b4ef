"""One target's folder: the inputs that reached new code, the findings, and the last run's log."""

import faulthandler
import hashlib
import os
import random
import re
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

from tests.fuzz.edits import mutated

MOST_CPU_SECONDS = 4
MOST_GROWTH_KIB = 512 * 1024
_ADDRESS_SPACE_BYTES = 6 * 2**30
_MOST_INPUT_BYTES = 8192


class Overrun(BaseException):
    """Out of all proportion to the input. The router's own guards do not catch it."""


class Corpus:
    def __init__(self, folder, target):
        self._target = target
        self._folder = folder
        self._inputs = folder / "inputs"
        self._findings = folder / "findings"
        self._log = folder / "log"
        self._running = folder / "running"
        self._seen = set()
        for each in (self._inputs, self._findings):
            each.mkdir(parents=True, exist_ok=True)

    def fuzz(self, seconds, scratch):
        import atheris

        self._enter(scratch)
        for number, seed in enumerate(self._target.seeds()):
            (self._inputs / f"seed-{number}").write_bytes(seed)
        # The first run imports much, and the fuzzer counts only what is loaded when it starts.
        self._try(min(self._inputs.iterdir()).read_bytes(), seconds=600)
        options = [f"-max_total_time={seconds}", f"-max_len={_MOST_INPUT_BYTES}", "-len_control=0"]
        options += [f"-artifact_prefix={self._findings}/", "-rss_limit_mb=0"]
        mutator = {"custom_mutator": mutated} if self._target.is_scripted else {}
        atheris.Setup(["fuzz", *options, str(self._inputs)], self._try, **mutator)
        atheris.Fuzz()

    def fuzz_blindly(self, seconds, scratch):
        """Compiled code gives no coverage, so this only changes what the corpus holds."""
        self._enter(scratch)
        inputs = [file.read_bytes() for file in self._inputs.iterdir()] or self._target.seeds()
        source, until, runs = random.Random(), time.monotonic() + seconds, 0
        while time.monotonic() < until:
            self._try(self._target.changed(source.choice(inputs), source))
            runs += 1
        print(f"Done {runs} runs in {seconds} second(s)", file=sys.stderr)

    def replay(self, only_findings, scratch):
        self._enter(scratch)
        faulthandler.enable()
        files = sorted(self._findings.iterdir())
        files += [] if only_findings else sorted(self._inputs.iterdir())
        for file in files:
            self._try(file.read_bytes())
        print(f"Done {len(files)} runs", file=sys.stderr)

    def report(self, status):
        """Prints how the last run went, and says whether it was clean."""
        log = self._log.read_text(errors="replace")
        faults = re.findall(r"^FAULT .*", log, re.MULTILINE)
        if status:
            name = self._keep(self._running.read_bytes())
            faults.append(f"FAULT the process ended with status {status} {name}")
        figures = re.findall(r"Done (\d+ runs.*)", log)
        figures += [f"{edges} edges" for edges in re.findall(r"cov: (\d+) ", log)[-1:]]
        print(f"{self._folder.name}: {', '.join(figures)}", *faults, sep="\n  ", flush=True)
        if faults:
            print(f"  see {self._log}", flush=True)
        return not faults

    def _enter(self, scratch):
        os.chdir(scratch)
        with self._log.open("wb") as log:
            os.dup2(log.fileno(), 2)
        resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE_BYTES, _ADDRESS_SPACE_BYTES))
        signal.signal(signal.SIGPROF, _out_of_time)
        # Python's handler cannot run within C code, so a later timer ends the process.
        faulthandler.register(signal.SIGVTALRM, chain=True)
        self._running_file = os.open(self._running, os.O_WRONLY | os.O_CREAT)

    def _keep(self, data):
        name = hashlib.sha256(data).hexdigest()[:12]
        (self._findings / name).write_bytes(data)
        return name

    def _try(self, data, seconds=MOST_CPU_SECONDS):
        """A fault is kept once for each place that raises it, and the run goes on."""
        peak_kib = _peak_kib()
        os.ftruncate(self._running_file, os.pwrite(self._running_file, data, 0))
        signal.setitimer(signal.ITIMER_VIRTUAL, 3 * seconds)
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
            try:
                self._target.run(data)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
            if _peak_kib() - peak_kib > MOST_GROWTH_KIB:
                raise Overrun("too much memory")
        except (Exception, Overrun) as error:
            place = _place_of(error)
            if place not in self._seen:
                self._seen.add(place)
                traceback.print_exception(error, limit=-12)
                print(f"FAULT {place} {self._keep(data)}: {str(error)[:200]!a}", file=sys.stderr)


def _out_of_time(number, frame):
    raise Overrun("too much time")


def _peak_kib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _place_of(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}:{frame.lineno}"
