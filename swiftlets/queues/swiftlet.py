"""The Queues Swiftlet: brings the virtual hosts back from the store, and runs their timers."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import NotFound, ParleyError
from parleymq.stacks.model.message import pack_name
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange, DeclareQueue
from parleymq.swiftlets.kernel.kernel import StartError, Swiftlet
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .enqueue.enqueuer import Enqueuer
from .enqueue.saved_letters import read_records
from .exchanges.plugin_types import exchange_types
from .hosts.expiry_holds import ExpiryHolds
from .hosts.host import HostContext, HostObserver, VirtualHost
from .hosts.options import HostOptions
from .hosts.pending_deletions import PendingDeletions
from .hosts.repair import is_well_formed
from .hosts.saved_definitions import restore
from .metadata import Metadata
from .queue import Queue
from .resources import Resources
from .rules.backoff import Backoff
from .rules.policies import OperatorPolicy, Policy
from .rules.rules import (
    JMS_DEFAULT_PRIORITY,
    JMS_PRIORITIES,
    UNLIMITED,
    Rules,
    type_of,
)
from .storage.duplicate_keys import KEYS_KIND
from .storage.priority_level import LEVEL_BITS
from .storage.retries import RETRY_KIND
from .storage.size_accounting import SizeAccounting

DEFAULT_VHOST: Final = "/"
_TICK_MS: Final = 1000
_STOP_SECONDS: Final = 10
_BY_BUDGET: Final = -1
_MOST_RETRY_STEPS: Final = 30


@attrs.frozen(kw_only=True)
class QueuesSettings:
    vhosts: tuple[str, ...] = setting((), "A virtual host to have, besides /.")
    auto_create: bool = setting(True, "Whether using a queue's bare name creates it.")
    memory_bytes: int = setting(
        _BY_BUDGET,
        "How much of their messages all queues keep in memory. The rest is on disk."
        " -1 is half of `router.memory_bytes`.",
        least=_BY_BUDGET,
    )
    dead_letter_queue: str = setting(
        "dead-letters",
        "Where a queue made by its bare name sends rejected and failing messages.",
        pattern=r"[\w.-]{1,200}",
    )
    delivery_limit: int = setting(
        20, "How often such a queue takes a failed message back. -1 is for ever.", least=UNLIMITED
    )
    retry_step_ms: int = setting(
        1000,
        "Such a queue retries a failed message at once, and then waits this much longer each time."
        " 0 never waits.",
    )
    consumer_timeout_ms: int = setting(
        30 * 60_000, "How long an AMQP 0-9-1 delivery may stay unacknowledged. 0 is for ever."
    )
    policies: tuple[Policy, ...] = setting(
        (),
        "Policies, each with name, pattern and definition;"
        " optionally vhost, apply_to, priority and strict.",
    )


class QueuesSwiftlet(Swiftlet[QueuesSettings]):
    name = "queues"
    requires = ("store",)
    settings_class = QueuesSettings

    def check(self) -> None:
        try:
            for policy in self.settings.policies:
                policy.check()
        except ParleyError as error:
            raise StartError(f"the definitions cannot be used: {error}") from error

    async def start(self) -> None:
        turn, settings = self.kernel.turn, self.settings
        self._store = store = self.kernel.get(StoreSwiftlet).store
        declared = Rules(
            consumer_timeout_ms=settings.consumer_timeout_ms,
            dead_letter_queue=settings.dead_letter_queue,
        )
        self.resources = resources = Resources(
            turn, store, self.kernel.scheduler, self.kernel.budgets
        )
        self._cap_memory()
        self.shared = HostContext(
            resources=resources,
            enqueuer=Enqueuer(resources),
            declared_rules=declared,
            native_rules=attrs.evolve(
                declared,
                max_priority=JMS_PRIORITIES,
                default_priority=JMS_DEFAULT_PRIORITY,
                kept_reasons=("rejected", "delivery_limit"),
                delivery_limit=settings.delivery_limit,
                backoff=self._native_backoff(),
            ),
            exchange_types=exchange_types(self.kernel.registry),
        )
        self.hosts: dict[str, VirtualHost] = {}
        self._pending_deletions = PendingDeletions(self.kernel.scheduler)
        try:
            self._recover()
        except ParleyError as error:
            raise StartError(f"the definitions cannot be used: {error}") from error
        queues = [queue for host in self.hosts.values() for queue in host.queues.values()]
        self._delete_orphans(queues)
        SizeAccounting(self.kernel.scheduler, queues)
        self.expiry_holds = ExpiryHolds(turn, queues)
        self._ticker = turn.every(_TICK_MS, self._tick)

    async def stop(self) -> None:
        self._ticker.cancel()
        for settlements in list(self.resources.settling):
            settlements.finish()
        self.kernel.scheduler.finish_jobs()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._send_unsaved_dead_letters(), _STOP_SECONDS)
        self.resources.watermarks.lower(True)

    def apply_settings(self) -> None:
        """Apply the settings that may change while the router runs."""
        settings, shared = self.settings, self.shared
        self._cap_memory()
        timeout_ms = settings.consumer_timeout_ms
        shared.declared_rules = attrs.evolve(shared.declared_rules, consumer_timeout_ms=timeout_ms)
        shared.native_rules = attrs.evolve(
            shared.native_rules,
            consumer_timeout_ms=timeout_ms,
            delivery_limit=settings.delivery_limit,
            backoff=self._native_backoff(),
        )
        for host in self.hosts.values():
            host.reapply_rules()

    def add_observer(self, observer: HostObserver) -> None:
        self.shared.observers.append(observer)

    def host(self, name: str) -> VirtualHost:
        if name not in self.hosts:
            raise NotFound(f"no vhost {name!r}")
        return self.hosts[name]

    def add_host(self, name: str) -> VirtualHost:
        if name not in self.hosts:
            pack_name(name)
            self._pending_deletions.finish(name)
            self.hosts[name] = VirtualHost(name, self.shared)
            if name != DEFAULT_VHOST and self._store.get("vhost", name) is None:
                self._store.put("vhost", name, {})
            for observer in self.shared.observers:
                observer.host_added(self.hosts[name])
        return self.hosts[name]

    def delete_host(self, name: str) -> None:
        host = self.host(name)
        del self.hosts[name]
        self._pending_deletions.start(name, self._deletion_steps(host))

    def _native_backoff(self) -> Backoff:
        step_ms = self.settings.retry_step_ms
        most_ms = _MOST_RETRY_STEPS * step_ms
        return Backoff(
            type="failed", min_ms=step_ms, max_ms=most_ms, immediate_retries=1, after_breaks=False
        )

    def _delete_orphans(self, queues: list[Queue]) -> None:
        """A crash, or a release that lacks these values, may have deleted only their queue."""
        self.resources.keys.drop_saved_runs()
        owners = {
            RETRY_KIND: {str(queue.number) for queue in queues},
            KEYS_KIND: {str(queue.number) for queue in queues if queue.duplicate_keys is not None},
        }
        for kind in self._store.kinds():
            prefix, _, number = kind.rpartition(" ")
            if prefix in owners and number not in owners[prefix]:
                for key in self._store.keys(kind):
                    self._store.delete(kind, key)

    async def _send_unsaved_dead_letters(self) -> None:
        store = self._store
        while any(host.has_unsaved_dead_letters() for host in self.hosts.values()):
            if store.writes.disk.exhausted or store.log.broken:
                return
            await self.kernel.get(StoreSwiftlet).synced()

    def _cap_memory(self) -> None:
        asked_bytes = self.settings.memory_bytes
        self.kernel.budgets.memory.cap_messages(None if asked_bytes == _BY_BUDGET else asked_bytes)

    def _deletion_steps(self, host: VirtualHost) -> Iterator[int]:
        for observer in self.shared.observers:
            yield from observer.host_closing(host)
        yield from host.clear()
        self._store.delete("vhost", host.name)
        for observer in self.shared.observers:
            observer.host_deleted(host)

    def _recover(self) -> None:
        store = self._store
        for name in (DEFAULT_VHOST, *store.all("vhost"), *self.settings.vhosts):
            saved = store.get("vhost", name)
            host = self.add_host(name)
            if isinstance(saved, dict):
                kind = type_of({"x-queue-type": saved.get("default_queue_type")})
                host.options = restore(HostOptions, saved | {"default_queue_type": kind})
        for saved in self._saved("policy"):
            self.host(saved["vhost"]).set_policy(restore(Policy, saved), save=False)
        for key, saved in store.all(OperatorPolicy.kind).items():
            if saved["vhost"] in self.hosts:
                self.host(saved["vhost"]).set_policy(restore(OperatorPolicy, saved), save=False)
            else:
                # Release 0.1.0 deletes a vhost without its operator policies.
                store.delete(OperatorPolicy.kind, key)
        for policy in self.settings.policies:
            self.host(policy.vhost).set_policy(policy, save=False)
        levels = defaultdict(list)
        for queue_index in store.queue_indexes:
            levels[queue_index >> LEVEL_BITS].append(queue_index % (1 << LEVEL_BITS))
        saved_queues = list(self._saved("queue"))
        numbers = {saved["number"] for saved in saved_queues}
        letters = read_records(store, numbers)
        self.resources.keys.find_saved_runs(numbers)
        for saved in saved_queues:
            host = self.host(saved["vhost"])
            queue = host.add_queue(
                restore(DeclareQueue, saved), Metadata.from_saved(saved["traits"]), saved["number"]
            )
            queue.recover(levels[queue.number])
            if queue.number in letters:
                host.restore_dead_letters(queue, letters[queue.number])
        for saved in self._saved("exchange"):
            command = restore(DeclareExchange, saved)
            self.host(saved["vhost"]).add_exchange(command, saved["number"], save=False)
        for saved in self._saved("binding"):
            self.host(saved["vhost"]).bind(restore(Bind, saved), save=False)

    def _saved(self, kind: str) -> Iterator[dict[str, Any]]:
        for key, saved in self._store.all(kind).items():
            if not is_well_formed(kind, saved):
                raise StartError(
                    f"{self._store.disk.folder} is damaged: the definition of the {kind} {key!r}"
                    " makes no sense; see `parleymq store repair --help`"
                )
            yield saved

    def _tick(self) -> None:
        self.expiry_holds.release_used()
        self.resources.watermarks.lower(False)


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [QueuesSwiftlet]
