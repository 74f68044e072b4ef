"""The watch reads each bound twice a second, and names the habits that ran when one was passed."""

from pathlib import Path

from parleymq.stacks.kit.identity import BUILD
from testbed.bystander import Bystander

MOST_MEMORY_BYTES = 400 * 10**6
MOST_HOLD_UP_SECONDS = 0.1 if BUILD == "compiled" else 1.0
"""The promise is for the compiled build, which is up to ten times as fast."""


class Watch(Bystander):
    def __init__(self, serving, routers):
        super().__init__(serving)
        self.problems = []
        self.peak_bytes = dict.fromkeys(routers, 0)
        self.longest_seconds = 0.0
        self._routers = routers

    def read(self, doing):
        _, seconds = self.worst()
        self.longest_seconds = max(self.longest_seconds, seconds)
        if seconds > MOST_HOLD_UP_SECONDS:
            self.problems.append(f"a round trip took {1000 * seconds:.0f} ms during {doing}")
        for name, router in self._routers.items():
            peak = router.memory_bytes("VmHWM")
            # This starts the peak afresh.
            Path(f"/proc/{router.process.pid}/clear_refs").write_text("5")
            if peak > max(MOST_MEMORY_BYTES, self.peak_bytes[name]):
                self.problems.append(f"{name} took {peak // 10**6} MB during {doing}")
            self.peak_bytes[name] = max(self.peak_bytes[name], peak)

    def summary(self):
        peaks = ", ".join(f"{name} {peak // 10**6} MB" for name, peak in self.peak_bytes.items())
        return f"longest round trip {1000 * self.longest_seconds:.0f} ms; most memory: {peaks}"
