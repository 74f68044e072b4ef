"""The store, queues and topics on a disk in memory, used through the port that stacks use."""

import asyncio
import types
from unittest import mock

import pytest

from parleymq.negotiation import Registry
from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.message import address_of
from parleymq.stacks.model.ports.commands import Consume, DeclareQueue
from parleymq.stacks.model.ports.consuming import Consumer
from parleymq.swiftlets import hooks
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.auth.users import EVERYTHING, User
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.budgets import MOST_DEFAULT_BYTES, Budgets
from parleymq.swiftlets.kernel.kernel import RouterSettings
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import OUTPUT, CallbackTask, Turn
from parleymq.swiftlets.net.swiftlet import NetSettings, NetSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSettings, QueuesSwiftlet
from parleymq.swiftlets.store.log import create_segment
from parleymq.swiftlets.store.swiftlet import StoreSettings, StoreSwiftlet
from parleymq.swiftlets.topics.swiftlet import TopicsSwiftlet
from tests.support.memory_disk import MemoryDisk
from tests.support.selecting import message_with
from tests.support.store_rig import SteppedClock

_REGISTRY = Registry()
_REGISTRY.add_hookspecs(hooks)


class Delivery:
    def __init__(self, message, subscription):
        self.message, self.subscription = message, subscription
        self.body = message.body
        self.deliveries = message.deliveries
        self.properties = describe(message).properties or {}


class Inbox(Consumer):
    """It sees a delivery when the turn's output is sent, as a client would."""

    def __init__(self, turn, on_seen=lambda delivery: None):
        self.seen = []
        self.timeouts = []
        self.subscription = None
        self.on_given = lambda delivery: None
        self._turn, self._on_seen = turn, on_seen
        self._unsent = []
        self._output = CallbackTask(self._send)

    def deliver(self, message, subscription):
        self._unsent.append(Delivery(message, subscription))
        self.on_given(self._unsent[-1])
        self._turn.schedule(self._output, OUTPUT)

    def timed_out(self, error):
        self.timeouts.append(error)

    def bodies(self):
        return [delivery.body for delivery in self.seen]

    def take_all(self):
        """Also those that were not sent yet. The caller settles them."""
        taken, self.seen, self._unsent = self.seen + self._unsent, [], []
        return taken

    def _send(self):
        sent, self._unsent = self._unsent, []
        for delivery in sent:
            self._on_seen(delivery)
            if delivery.subscription.acknowledged:
                self.seen.append(delivery)


class CoreRig:
    def __init__(self, budget_bytes=MOST_DEFAULT_BYTES, format=None, **settings):
        self.budget_bytes = budget_bytes
        self.disk = MemoryDisk()
        if format is not None:
            create_segment(self.disk, 1, 0, format, "")
        self.settings = QueuesSettings(**settings)
        self.clock = SteppedClock()
        self.clock.wall_offset_ms = 1_800_000_000_000
        self.start()

    def start(self):
        """As after `kill -9`: the last run is simply forgotten, with the jobs of its threads."""
        before, self.clock = self.clock, SteppedClock()
        self.clock.time_ms, self.clock.wall_offset_ms = before.time_ms, before.wall_offset_ms
        self.turn = Turn(self.clock)
        self.budgets = Budgets(self.budget_bytes)
        swiftlets = {
            AuthSwiftlet: mock.Mock(),
            NetSwiftlet: mock.Mock(settings=NetSettings(), connections={}),
        }
        swiftlets[NetSwiftlet].budgets.scratch.used_bytes = 0
        kernel = types.SimpleNamespace(
            turn=self.turn,
            scheduler=Scheduler(self.turn),
            budgets=self.budgets,
            fail=pytest.fail,
            get=swiftlets.get,
            registry=_REGISTRY,
            settings=RouterSettings(name="r"),
        )
        storage = swiftlets[StoreSwiftlet] = StoreSwiftlet(kernel, StoreSettings())
        storage.disk = self.disk
        queues = swiftlets[QueuesSwiftlet] = QueuesSwiftlet(kernel, self.settings)
        self._broker = swiftlets[BrokerSwiftlet] = BrokerSwiftlet(kernel, None)
        self._swiftlets = [storage, queues, self._broker, TopicsSwiftlet(kernel, None)]
        for swiftlet in self._swiftlets:
            self._finish(swiftlet.start())
        self.store = storage.store
        self.host = queues.host("/")
        self.client = self.log_in()

    def restart(self):
        for swiftlet in reversed(self._swiftlets):
            self._finish(swiftlet.stop())
        self.start()

    def log_in(self, rights=EVERYTHING):
        principal = Principal(User(name="u", verifier=None, permissions={self.host.name: rights}))
        return self._broker.open_client(self.host, principal, pytest.fail)

    def do(self, action, *arguments, **options):
        """Run one turn, and return the action's result."""
        self.turn.begin()
        try:
            return action(*arguments, **options)
        finally:
            self.turn.finish()

    def settle(self, passing_ms=0):
        self.clock.advance(passing_ms)
        for _ in range(100_000):
            if not self.clock.step():
                return
        raise AssertionError("the router never comes to rest")

    def run_loop_only(self, passing_ms=0):
        """Let time pass while every job of the disk's thread hangs."""
        self.clock.advance(passing_ms)
        while self.clock.step(only="loop"):
            pass

    def message(self, body, address, *, durable=True, delay_ms=0, ttl_ms=0, **properties):
        message = message_with(properties)
        message.body, message.address, message.durable = body, address, durable
        message.deliver_at_ms = delay_ms and self.turn.now_ms() + delay_ms
        message.expires_at_ms = ttl_ms and self.turn.now_ms() + ttl_ms
        return message

    def queue(self, name="q", **arguments):
        arguments = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        self.do(self.client.declare_queue, DeclareQueue(name=name, arguments=arguments))
        return self.host.queue(name)

    def publish(self, body, key="q", exchange="", **options):
        def publish():
            message = self.message(body, address_of(exchange, key), **options)
            outcome = self.client.target(exchange).publish(message)
            self.client.when_safe(lambda: None)
            return outcome

        return self.do(publish)

    def transaction(self, bodies, key="q", exchange="", **options):
        """It is yet to be committed."""
        transaction, target = Transaction(), self.client.target(exchange)
        for body in bodies:
            message = self.message(body, address_of(exchange, key), **options)
            transaction.publish(target, message, [])
        return transaction

    def consume(
        self, destination="q", client=None, on_seen=lambda delivery: None, on_given=None, **options
    ):
        inbox = Inbox(self.turn, on_seen)
        inbox.on_given = on_given or inbox.on_given

        def attach():
            inbox.subscription = (client or self.client).consumer(
                Destination.parse(destination), inbox, Consume(**options)
            )
            inbox.subscription.wake()

        self.do(attach)
        return inbox

    def _finish(self, work):
        async def drive():
            task = asyncio.create_task(work)
            await asyncio.sleep(0)
            while not task.done():
                self.clock.step()
                await asyncio.sleep(0)
            task.result()

        asyncio.run(drive())
