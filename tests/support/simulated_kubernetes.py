"""The Lease object of a simulated Kubernetes API server. The real election code runs on it."""

from parleymq.swiftlets.ha.kubernetes.election import view_of


class SimulatedKubernetes:
    """It has the same faults and observations as the simulated etcd."""

    def __init__(self, world):
        self.world = world
        self.down_until_ms = 0
        self.past = []
        self.restores = 0
        self._store({})

    @property
    def leases(self):
        return [int(key.partition(".")[2]) for key in self.entries if key.startswith("lease.")]

    def lose_leader(self, duration_ms):
        self.down_until_ms = max(self.down_until_ms, self.world.now_ms + duration_ms)

    def save(self):
        view = self._view
        return view.record, view.revision, view.active, view.presences, self.entries

    def restore(self, saved, duration_ms=1000):
        self._store(saved[-1])
        self.restores += 1
        self.lose_leader(duration_ms)

    def expire(self):
        """Nothing expires in Kubernetes by itself."""

    def get(self):
        return dict(self.entries)

    def create(self, entries):
        self._store(self.entries or dict(entries))

    def change(self, expected, changes):
        holds = bool(self.entries) and expected.items() <= self.entries.items()
        if holds:
            self._store({k: v for k, v in (self.entries | changes).items() if v is not None})
        return holds, self.get()

    def _store(self, entries):
        self.entries, self._view = entries, view_of(entries)
        self.record = self._view.record
