"""An HA group's real state machines and stores, on a simulated clock, network, disk and etcd."""

import contextlib
import copy
import functools
import heapq
import itertools
import random
import tempfile
import types
from pathlib import Path

from parleymq.stacks.model.message import NATIVE, Message, address_of
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.smqpha.engine.features import FAMILY, LOG_FAMILY, STATE_FAMILY
from parleymq.stacks.smqpha.engine.link import Tunnel
from parleymq.stacks.smqpha.engine.state import StateEnd
from parleymq.swiftlets.ha.fence import LeaseFence
from parleymq.swiftlets.ha.group import GroupView, Unreachable
from parleymq.swiftlets.ha.instance import Instance
from parleymq.swiftlets.ha.kubernetes.election import KubernetesElection
from parleymq.swiftlets.ha.options import InstanceOptions
from parleymq.swiftlets.ha.standby import Standby
from parleymq.swiftlets.kernel.budgets import MOST_DEFAULT_BYTES, Budgets
from parleymq.swiftlets.kernel.clock import Clock
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import OUTPUT, SEND, CallbackTask, Turn
from parleymq.swiftlets.store.blocks import BlockReader
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.layout import FORMAT
from parleymq.swiftlets.store.swiftlet import StoreSettings, StoreSwiftlet
from testbed.stacks import REGISTRY
from tests.support.memory_disk import MemoryDisk
from tests.support.simulated_kubernetes import SimulatedKubernetes

QUEUE_INDEX = 1
WALL_CLOCK_MS = 1_700_000_000_000
ADDRESS = address_of("", "queue")


class Etcd:
    def __init__(self, world):
        self.world = world
        self.record, self.revision = None, 0
        self.active = None
        self.presences = {}
        self.leases = {}
        self._numbers = itertools.count(1)
        self.down_until_ms = 0
        self.past = []
        """Every state that it has been in."""
        self.restores = 0

    def lose_leader(self, duration_ms):
        """Nobody gets an answer meanwhile. The new leader then starts every lease afresh."""
        self.down_until_ms = at_ms = max(self.down_until_ms, self.world.now_ms + duration_ms)
        self.leases = {n: (at_ms + 1000 * ends[1], ends[1]) for n, ends in self.leases.items()}

    def save(self):
        return self.record, self.revision, self.active, dict(self.presences), dict(self.leases)

    def restore(self, saved, duration_ms=1000):
        self.record, self.revision, self.active, presences, self.leases = saved
        self.presences = dict(presences)
        self.restores += 1
        self.lose_leader(duration_ms)

    def expire(self):
        self.leases = {n: ends for n, ends in self.leases.items() if ends[0] > self.world.now_ms}
        self.presences = {n: p for n, p in self.presences.items() if p[1] in self.leases}
        self.active = self.active if self.active and self.active[1] in self.leases else None

    def grant(self, seconds):
        lease = next(self._numbers)
        self.leases[lease] = (self.world.now_ms + 1000 * seconds, seconds)
        return lease

    def renew(self, lease):
        if lease not in self.leases:
            return 0
        seconds = self.leases[lease][1]
        self.leases[lease] = (self.world.now_ms + 1000 * seconds, seconds)
        return seconds

    def revoke(self, lease):
        self.leases.pop(lease, None)

    def announce(self, instance, presence, lease):
        if lease in self.leases:
            self.presences[instance] = (presence, lease)

    def read(self):
        active, lease = self.active or ("", 0)
        presences = {name: presence for name, (presence, _) in self.presences.items()}
        known = {"record": self.record, "revision": self.revision, "presences": presences}
        return GroupView(active=active, active_lease=lease, **known)

    def campaign(self, revision, record, instance, lease, replaces=0):
        is_expected = (revision, replaces) == (self.revision, self.read().active_lease)
        if is_expected and lease in self.leases:
            self.record, self.revision, self.active = record, revision + 1, (instance, lease)

    def amend(self, revision, record, lease):
        holds = revision == self.revision and self.active is not None and self.active[1] == lease
        if holds:
            self.record, self.revision = record, revision + 1
        return holds


class EtcdLine:
    """One node's way to etcd. A call without an answer happens now, later or never."""

    def __init__(self, node):
        self._node = node

    def __getattr__(self, name):
        world = self._node.world

        etcd = world.etcd

        def apply(*arguments):
            etcd.expire()
            result = getattr(etcd, name)(*arguments)
            if not etcd.past or etcd.past[-1][:4] != etcd.save()[:4]:
                etcd.past.append(etcd.save())
            return result

        def apply_late(restores, arguments):
            if restores == etcd.restores:
                apply(*arguments)

        def call(*arguments):
            if self._node.without_etcd or world.now_ms < world.etcd.down_until_ms:
                raise Unreachable("partitioned")
            if self._node.without_writes and name not in ("read", "renew", "revoke", "get"):
                raise Unreachable("out of space")
            if world.random.random() >= world.etcd_failure_rate:
                return apply(*arguments)
            if world.random.random() < 0.7:
                late = functools.partial(apply_late, etcd.restores, arguments)
                world.later(world.random.choice([0, 100, 4000]), late)
            raise Unreachable("timed out")

        return call


class Life(Clock):
    """One run of a node's process. Nothing happens in it after it ends, or while it is paused."""

    def __init__(self, node):
        self.node, self.world = node, node.world
        self.ended = False
        self._free_at_ms = {}

    def now_ms(self):
        return WALL_CLOCK_MS + self.world.now_ms + self.node.clock_offset_ms

    def monotonic_ms(self):
        return self.world.now_ms

    def call_later(self, delay_ms, callback):
        timer = types.SimpleNamespace(cancelled=False)
        timer.cancel = lambda: setattr(timer, "cancelled", True)

        def ring():
            if self.node.held is not None:
                self.node.held.append(ring)
            elif not self.ended and not timer.cancelled:
                callback()

        self.world.later(max(0, delay_ms), ring)
        return timer

    def offload(self, worker, job, done):
        def work():
            try:
                news = functools.partial(done, job(), None)
            except (OSError, StoreError, Unreachable) as error:
                news = functools.partial(done, None, error)
            slow_ms = self.world.slow_poll_ms if worker == "etcd" else 0
            self.call_later(slow_ms + self.world.random.randint(0, 3), news)

        start_ms = max(self._free_at_ms.get(worker, 0), self.world.now_ms)
        self._free_at_ms[worker] = start_ms + self.world.random.randint(1, 8)
        self.call_later(self._free_at_ms[worker] - self.world.now_ms, work)


class Pipe(Wire):
    def __init__(self, node):
        super().__init__(node.name, True)
        self.node, self.life, self.turn = node, node.life, node.turn
        self.other = self.endpoint = None
        self.closed = False
        self.arrives_at_ms = 0
        self._output = CallbackTask(self._flush)
        node.pipes.append(self)

    def now_ms(self):
        return self.life.now_ms()

    def monotonic_ms(self):
        return self.life.monotonic_ms()

    def wrote(self):
        self.turn.schedule(self._output, OUTPUT)

    def established(self, beat_ms, silence_ms):
        pass

    def close(self, problem=""):
        if not self.closed:
            self.closed = self.endpoint.suspended = True
            self.turn.schedule(CallbackTask(self.endpoint.lost))
            self.transmit(b"".join(self.out.take()))
            self.transmit(None)

    def transmit(self, data):
        world = self.life.world
        if self.node.isolated or self.other.node.isolated:
            self.arrives_at_ms = None
        if self.arrives_at_ms is not None:
            delay_ms = world.random.randint(0, 9) + self.other.node.input_lag_ms
            self.arrives_at_ms = max(self.arrives_at_ms, world.now_ms + delay_ms)
            arrive = functools.partial(self.other.turn.call, self.other.arrive, data)
            self.other.life.call_later(self.arrives_at_ms - world.now_ms, arrive)

    def arrive(self, data):
        if data is None:
            self.close()
        elif not self.closed:
            self.endpoint.feed(data)

    def _flush(self):
        if not self.closed:
            self.endpoint.flush()
        if self.out.size() and not self.closed:
            self.transmit(b"".join(self.out.take()))


class Node:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.disk = MemoryDisk()
        self.held = None
        self.force = ""
        self.clock_offset_ms = 0
        self.input_lag_ms = 0
        """Frames reach it this late, as when they wait behind commits for a busy disk."""
        self.isolated = self.without_etcd = self.without_writes = self.is_rejected = False
        self.life = None
        self.start()

    @property
    def running(self):
        return not self.life.ended

    def start(self, stepped_down=False):
        self.life = Life(self)
        self.turn = Turn(self.life)
        self.pipes, self.storage, self.is_stepping_down = [], None, False
        self.release = self.world.random.choice(self.world.releases)
        stacks = [s for s in REGISTRY.stacks(LOG_FAMILY) if s.version <= self.release]
        self.fence = LeaseFence(self.life)
        # Without the state tunnel, an instance has no short leases, like one of release 0.1.0.
        state = Tunnel(REGISTRY.stacks(STATE_FAMILY), lambda *both: StateEnd(*both, {}))
        is_old = self.world.random.random() < self.world.share_without_short_lease
        tunnels = {} if is_old else {STATE_FAMILY: state}
        options = InstanceOptions(
            address=self.name,
            release=self.release,
            min_copies=self.world.min_copies,
            lease_seconds=self.world.lease_seconds,
            stepped_down=stepped_down,
            force=self.force,
            served_log_stacks=stacks,
            offered_log_stacks=stacks,
            active_tunnels=tunnels,
            standby_tunnels=tunnels,
        )
        try:
            standby = Standby(self.disk, options, self)
        except OSError:
            self.fail("the disk is full")
        else:
            if stepped_down:
                standby.continuity = getattr(self.instance.standby, "continuity", None)
            coordinator = EtcdLine(self)
            if self.world.on_kubernetes:
                coordinator = KubernetesElection(coordinator, self.life.monotonic_ms)
            self.instance = Instance(self.turn, standby, coordinator, options, self)

    def kill(self):
        self.life.ended = self.turn.closed = True
        self.resume()
        for pipe in self.pipes:
            pipe.transmit(None)
        self.pipes, self.storage = [], None

    def reject(self, tells_active):
        """A firewall or a proxy closes this standby's link, and refuses new ones."""
        self.is_rejected = True
        for pipe in self.pipes if self.instance.won is None else ():
            if not tells_active:
                pipe.arrives_at_ms = None
            self.life.call_later(0, functools.partial(self.turn.call, pipe.close))

    def step_clock(self, step_ms):
        self.clock_offset_ms += step_ms

    def pause(self):
        self.held = self.held or []

    def resume(self):
        held, self.held = self.held or [], None
        for event in held:
            event()

    def dial(self, address, make):
        other = self.world.nodes[address]
        if self.isolated or other.isolated or (other.held is not None and not self.is_rejected):
            return
        if other.storage is None or self.is_rejected:
            self.instance.standby.follower.dial_failed()
            return
        stack = [
            s for s in REGISTRY.stacks(FAMILY) if s.version <= min(self.release, other.release)
        ]
        mine, theirs = Pipe(self), Pipe(other)
        mine.other, theirs.other = theirs, mine
        theirs.endpoint = other.instance.active.accept(theirs, stack[-1])
        self.turn.call_later(0, lambda: setattr(mine, "endpoint", make(mine, stack[-1])))

    def elected(self):
        self.fence.note_election()
        self.turn.call_later(self.world.random.randint(0, 300), self._take_over)

    def may_serve_until(self, time_ms):
        """The fence guards only what is not stored. Confirms must be safe without any clock."""
        self.fence.open_until(time_ms)

    def may_serve_clients_until(self, time_ms):
        self.fence.open_to_clients_until(time_ms)

    def seen_as_active(self, time_ms):
        self.fence.note_reading(time_ms)

    def shortage_changed(self, reason):
        pass

    def step_down(self, reason):
        def restart():
            self.instance.poller.give_up_lease()
            self.kill()
            self.start(stepped_down=True)

        self.is_stepping_down = True
        self.life.call_later(self.world.random.randint(0, 200), restart)

    def fail(self, reason):
        assert "never had" not in reason
        self.life.call_later(0, self.kill)

    def tokens(self):
        store, found = self.storage.store, []
        ids = store.queue_index(QUEUE_INDEX).ids()
        while read := store.read(ids, found[-1].id + 1 if found else 0, 1000):
            found += read
        return [int(message.body) for message in found]

    def set_aside_files(self):
        return [file for name, file in self.disk.files.items() if name.startswith("set-aside-")]

    def set_aside_tokens(self):
        from parleymq.swiftlets.ha.set_aside import read_entries

        for file in self.set_aside_files():
            with tempfile.NamedTemporaryFile() as saved:
                Path(saved.name).write_bytes(file.content)
                for entry in read_entries(Path(saved.name)):
                    for queue_index in entry.get("queue_indexes", ()):
                        reader = BlockReader(list(map(tuple, queue_index["runs"])), 2**20)
                        reader.read(entry["messages"], 0, len(entry["messages"]))
                        yield from (int(message.body) for message in reader.messages)

    def _take_over(self):
        kernel = types.SimpleNamespace(
            turn=self.turn,
            scheduler=Scheduler(self.turn),
            budgets=Budgets(MOST_DEFAULT_BYTES),
            fail=self.fail,
        )
        storage = StoreSwiftlet(kernel, StoreSettings(segment_bytes=8192, reserve_bytes=40_000))
        storage.disk = self.disk
        try:
            storage.start_from(self.instance.promote())
        except (OSError, StoreError) as error:
            self.fail(str(error))
            return
        storage.when_open(lambda: self.instance.lead(storage.store))
        with contextlib.suppress(StopIteration):
            storage.start().send(None)
        self.storage = storage
        with contextlib.suppress(StoreError):
            self.world.took_over(self.instance.won.epoch, self.tokens())
            self.turn.every(60, self._work)

    def _work(self):
        world, store = self.world, self.storage.store
        queue_index, token, epoch = (
            store.queue_index(QUEUE_INDEX),
            next(world.tokens),
            self.instance.won.epoch,
        )
        if self.fence.verdict() == SEND and not self.is_stepping_down:
            world.answered(epoch)
        # With a backlog, some early messages stay, so that format 2 retains their segments.
        waiting = 60 if world.has_backlog else 0
        if world.has_backlog and token > 2 * waiting:
            store.log.format = FORMAT
        if queue_index.ids().count > 40 + waiting:
            runs = queue_index.ids().runs(0, store.next_id())
            first = [id for run in runs for id in range(*run)][waiting]
            with contextlib.suppress(StoreError):
                for message in store.read(queue_index.ids(), first, 3):
                    world.consumed.add(int(message.body))
                    queue_index.remove(message.id, message.id + 1)
        if not self.storage.space.reason:
            message = Message(NATIVE, b"", b"%300d" % token, ADDRESS)
            message.id = store.new_id()
            queue_index.add(message, True)
            store.after_sync(lambda: world.confirm(epoch, token))


class World:
    def __init__(self, seed, **fixed):
        self.random = random.Random(seed)
        self.now_ms = 1_000_000
        self.min_copies = self.random.choice([1, 2, 2, 2])
        self.etcd_failure_rate = self.random.choice([0, 0.02, 0.2])
        self.releases = [stack.version for stack in REGISTRY.stacks(FAMILY)]
        self.on_kubernetes = False
        self.slow_poll_ms = 0
        self.lease_seconds = 3
        self.share_without_short_lease = self.random.choice([0, 0, 0.3])
        self.has_backlog = False
        vars(self).update(fixed)
        self.tokens = itertools.count()
        self.confirmed, self.consumed = set(), set()
        self.inherited = {}
        self.set_aside = set()
        self.may_set_aside = False
        """An active may lack confirmed messages, which others must then have set aside."""
        self.violations = []
        self._answering = (0, 0)
        """The latest epoch that has answered clients, and how often etcd had been restored then."""
        self._events, self._order = [], itertools.count()
        self.etcd = SimulatedKubernetes(self) if self.on_kubernetes else Etcd(self)
        self.nodes = {}
        for name in "abc":
            self.nodes[name] = Node(self, name)

    def later(self, delay_ms, event):
        heapq.heappush(self._events, (self.now_ms + delay_ms, next(self._order), event))

    def run(self, duration_ms, until=lambda: False):
        end_ms = self.now_ms + duration_ms
        while self._events and self._events[0][0] <= end_ms:
            self.now_ms, _, event = heapq.heappop(self._events)
            event()
            if until():
                return True
        self.now_ms = end_ms
        return False

    def active(self):
        return next((node for node in self.nodes.values() if node.storage), None)

    def took_over(self, epoch, tokens):
        self.inherited[epoch] = set(tokens)
        lost = self.confirmed - self.consumed - self.set_aside - set(tokens)
        if lost and not self.may_set_aside:
            self.violations.append(f"epoch {epoch} lacks the confirmed {sorted(lost)[:5]}")
        if tokens != sorted(set(tokens)):
            self.violations.append(f"epoch {epoch} has messages twice or out of order")

    def answered(self, epoch):
        """An active delivers, or confirms what is not persistent, which no standby has to copy."""
        latest, restores = self._answering
        if epoch >= latest or restores != self.etcd.restores:
            self._answering = (epoch, self.etcd.restores)
        elif not self.may_set_aside:
            self.violations.append(f"epoch {epoch} answered clients after epoch {latest} had")

    def confirm(self, epoch, token):
        self.confirmed.add(token)
        for later, tokens in () if self.may_set_aside else self.inherited.items():
            if later > epoch and token not in tokens and token not in self.consumed:
                self.violations.append(f"epoch {epoch} confirmed {token} after epoch {later} began")

    def is_whole(self):
        """All three run, and are in sync."""
        record, nodes = self.etcd.record, self.nodes.values()
        if record is None or not all(node.running for node in nodes):
            return False
        actives = [node.instance.active for node in nodes if node.storage]
        ids = {node.instance.id for node in nodes}
        return (
            len(actives) == 1
            and len(actives[0].in_sync.standbys()) == 2
            and ids == set(record.members)
        )

    def heal(self):
        for node in self.nodes.values():
            node.isolated = node.without_etcd = node.without_writes = node.is_rejected = False
            node.disk.capacity, node.input_lag_ms = 2**40, 0
            node.resume()
            if not node.running:
                node.start()

    def account_for_all(self):
        """Only when the group is whole."""
        if self.may_set_aside:
            for node in self.nodes.values():
                self.set_aside.update(node.set_aside_tokens())
        self.may_set_aside, self.inherited = False, {}
        self.took_over(0, self.active().tokens())

    def force(self, node):
        """As the operator does. The option counts for one start."""
        self.may_set_aside = True
        node.kill()
        node.force = node.instance.id
        node.start()
        node.force = ""

    def strike(self):
        active = [node for node in self.nodes.values() if node.storage]
        node = self.random.choice(active * 2 + list(self.nodes.values()))
        fault = self.random.choice(
            [
                *("kill", "power", "pause", "isolate", "etcd", "no etcd", "full", "blackout"),
                *("disk", "etcd's leader", "clock", "restore", "restore", "force"),
                *("kill", "reject", "reject"),
            ]
        )
        if fault in ("kill", "power", "blackout"):
            for victim in self.nodes.values() if fault == "blackout" else [node]:
                victim.kill()
                if fault != "kill":
                    victim.disk.lose_power(self.random)
        elif fault == "pause":
            node.pause()
        elif fault == "reject":
            self._reject_links(node)
        elif fault == "isolate":
            node.isolated = True
        elif fault in ("etcd", "no etcd"):
            for victim in self.nodes.values() if fault == "no etcd" else [node]:
                victim.without_etcd = True
        elif fault == "full":
            node.disk.capacity = node.disk.used() + self.random.randint(0, 500)
        elif fault == "etcd's leader":
            self.etcd.lose_leader(self.random.randint(1000, 4000))
        elif fault == "clock":
            node.step_clock(self.random.choice([-1, 1]) * self.random.choice([5000, 3_600_000]))
        elif fault == "disk":
            self._spoil_disk(node)
        else:
            self._go_back(fault == "force")

    def _reject_links(self, node):
        """The standbys see all the signs of a dead active, which may also be slow or cut off."""
        if self.random.random() < 0.3:
            for other in self.nodes.values():
                other.input_lag_ms = self.random.randint(0, 600) * (other is not node)
            self.run(1500)
        for other in self.nodes.values():
            if other is not node and self.random.random() < 0.9:
                other.reject(tells_active=self.random.random() < 0.5)
        luck = self.random.random()
        node.without_etcd |= luck < 0.4
        node.without_writes |= luck < 0.7
        if self.random.random() < 0.3:
            node.pause()
            self.later(self.random.randint(100, 900), node.resume)

    def _go_back(self, by_force):
        """One instance falls behind. Then etcd is restored, or that instance is forced."""
        self.heal()
        if not self.run(20_000, self.is_whole):
            return
        behind, *others = self.random.sample(list(self.nodes.values()), 3)
        recent = self.etcd.save()
        self.random.choice([behind.pause, behind.kill, lambda: setattr(behind, "isolated", True)])()
        behind.without_etcd = self.random.random() < 0.5
        self.run(self.random.choice([100, 2500, 6000, 12_000]))
        for node in others:
            if by_force or self.random.random() < 0.8:
                self.random.choice([node.kill, node.kill, node.pause])()
        # With one copy, nobody waits for a witness.
        self.may_set_aside |= self.min_copies == 1
        if not by_force:
            saved = self.random.choice([recent, self.random.choice(self.etcd.past)])
            self.etcd.restore(saved, self.random.choice([500, 1000, 5000]))
            epoch = saved[0].epoch if saved[0] else 0
            self.inherited = {n: tokens for n, tokens in self.inherited.items() if n <= epoch}
        behind.isolated = behind.without_etcd = False
        behind.resume()
        if by_force:
            self.force(behind)
        elif not behind.running:
            behind.start()
        self.run(self.random.choice([100, 9000]))
        # The operator forces an instance where the group does not come back by itself.
        for _ in range(3):
            self.heal()
            if self.run(15_000, self.is_settled):
                self.account_for_all()
                return
            self.force(self.random.choice([behind, *others]))
        self.violations.append("the group does not recover, even by force")

    def is_settled(self):
        """It is whole, and both standbys have all that was confirmed."""
        if not self.is_whole() or self.active().instance.view.active_lease not in self.etcd.leases:
            return False
        epochs = {node.instance.standby.identity.epoch for node in self.nodes.values()}
        if epochs != {self.etcd.record.epoch} or self.now_ms < self.etcd.down_until_ms + 500:
            return False
        in_sync = self.active().instance.active.in_sync
        synced = min(sender.synced for sender in in_sync.senders.values())
        return synced >= in_sync.confirmed > 0 and self.active().held is None

    def _spoil_disk(self, node):
        """One disk at a time, as replication promises no more than that."""
        self.heal()
        if not self.run(20_000, self.is_whole):
            return
        backup = copy.deepcopy(node.disk.files)
        self.run(self.random.randint(50, 2000))
        if not self.is_whole():
            return
        node.kill()
        how = self.random.choice(["empty", "restore", "flip"])
        if how == "flip":
            name = self.random.choice([n for n in node.disk.files if n.endswith(".segment")])
            file = node.disk.files[name]
            file.content[self.random.randrange(len(file.content))] ^= 1
            file.durable = bytes(file.content)
        else:
            node.disk.files = backup if how == "restore" else {}
        if self.min_copies > 1 and self.random.random() < 0.5:
            for other in self.nodes.values():
                other.kill()
            node.start()
            self.run(8000)
        self.heal()
        self.run(20_000, self.is_whole)


def history(seed, faults=5, **fixed):
    """Run one history to its end, and return what went wrong in it."""
    world = World(seed, **fixed)
    world.run(2000)
    for _ in range(faults):
        world.strike()
        world.run(world.random.choice([20, 300, 2500, 4500]))
        if world.random.random() < 0.6:
            world.heal()
            world.run(world.random.choice([20, 300, 2500]))
    world.etcd_failure_rate = 0
    for _ in range(2):
        world.run(300)
        world.heal()
    before = len(world.confirmed)
    if world.run(30_000, lambda: len(world.confirmed) > before + 5 and world.is_whole()):
        world.took_over(0, next(node for node in world.nodes.values() if node.storage).tokens())
    else:
        world.violations.append("the group does not recover")
    return world.violations
