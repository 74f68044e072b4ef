"""A virtual host: makes, saves and deletes its queues, exchanges, bindings and policies."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import LimitExceeded, NotFound, PreconditionFailed, Unsupported
from parleymq.stacks.model.message import Message, pack_name
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange, DeclareQueue
from parleymq.swiftlets.kernel.tenant_limits import MAX_QUEUES, is_reached
from parleymq.swiftlets.queues.enqueue.dead_letters import DeadLetters
from parleymq.swiftlets.queues.enqueue.delayed_routing import route_delayed
from parleymq.swiftlets.queues.enqueue.enqueuer import Enqueuer
from parleymq.swiftlets.queues.enqueue.saved_letters import Records
from parleymq.swiftlets.queues.exchanges.exchange import Binding, Exchange, identity_of
from parleymq.swiftlets.queues.exchanges.factory import (
    BUILT_IN,
    DELAYING_TYPE,
    ExchangeTypes,
    new_exchange,
)
from parleymq.swiftlets.queues.exchanges.topology import Topology
from parleymq.swiftlets.queues.exchanges.types import MissingTypeExchange
from parleymq.swiftlets.queues.kinds.delay import DelayQueue
from parleymq.swiftlets.queues.kinds.standard.queue import StandardQueue
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue
from parleymq.swiftlets.queues.metadata import NATIVE, NO_METADATA, Metadata
from parleymq.swiftlets.queues.queue import UNDELIVERABLE, Queue
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.queues.rules.policies import (
    OperatorPolicy,
    Policy,
    exchange_policy,
    queue_rules,
)
from parleymq.swiftlets.queues.rules.rules import (
    CLASSIC,
    QUORUM,
    STREAM,
    UNLIMITED,
    Rules,
    check_declaration,
    type_of,
)

from .options import HostOptions
from .pending_deletions import PendingDeletions
from .saved_definitions import SavedDefinitions

log = logging.getLogger("parleymq.queues")

_DELETE_COST: Final = 24
_CHANGE_COST: Final = 16
_FEW_BINDINGS: Final = 16
"""Up to this many are deleted in the commit of their queue or exchange, however busy the turn."""


class HostObserver:
    """An observer is told of changes in any virtual host, within the turn that makes them."""

    def host_added(self, host: "VirtualHost") -> None: ...
    def host_deleted(self, host: "VirtualHost") -> None: ...
    def queue_added(self, host: "VirtualHost", queue: Queue) -> None: ...
    def queue_deleted(self, host: "VirtualHost", queue: Queue) -> None: ...
    def bound(self, host: "VirtualHost", binding: Binding) -> None: ...
    def unbound(self, host: "VirtualHost", binding: Binding) -> None: ...

    def host_closing(self, host: "VirtualHost") -> Iterator[int]:
        """Let go of a host before its queues are deleted. Yield the cost of each step."""
        return iter(())


@attrs.define(kw_only=True)
class HostContext:
    """What a router's virtual hosts have in common."""

    resources: Resources
    enqueuer: Enqueuer
    declared_rules: Rules
    native_rules: Rules
    exchange_types: ExchangeTypes
    observers: list[HostObserver] = attrs.field(factory=list)


class VirtualHost:
    """Nothing here checks a permission: the broker does that, for what clients ask."""

    def __init__(self, name: str, shared: HostContext) -> None:
        self.name = name
        self.shared = shared
        self.resources = resources = shared.resources
        self.turn, self.store, self.scheduler = resources.turn, resources.store, resources.scheduler
        self.topology = Topology()
        self.queues = self.topology.queues
        self.exchanges = self.topology.exchanges
        self.policies: dict[str, Policy] = {}
        self.operator_policies: dict[str, Policy] = {}
        self.options = HostOptions()
        self._saved = SavedDefinitions(self.store, name)
        self._incoming: dict[object, dict[str, Binding]] = {}
        self._pending_deletions = PendingDeletions(self.scheduler)
        self._dead_letters = DeadLetters(resources, self.topology, shared.enqueuer)
        for exchange, kind in BUILT_IN.items():
            self.add_exchange(DeclareExchange(name=exchange, type=kind), save=False)

    def label(self, kind: str, name: str) -> str:
        return f"{kind} '{name}' in vhost '{self.name}'"

    def queue(self, name: str) -> Queue:
        if name not in self.queues:
            raise NotFound(f"no {self.label('queue', name)}")
        return self.queues[name]

    def exchange(self, name: str) -> Exchange:
        if name not in self.exchanges:
            raise NotFound(f"no {self.label('exchange', name)}")
        return self.exchanges[name]

    @property
    def default_queue_type(self) -> str:
        return self.options.default_queue_type

    def set_options(self, **changes: Any) -> None:
        self.options = attrs.evolve(self.options, **changes)
        saved = self.store.get("vhost", self.name) or {}
        self.store.put("vhost", self.name, saved | attrs.asdict(self.options))

    def check_queue_limit(self, name: str) -> None:
        """Refuse a user's new queue. The router's own, which keep messages safe, skip this."""
        if is_reached(self.options.limits, MAX_QUEUES, len(self.queues)):
            raise LimitExceeded(
                f"cannot declare queue '{name}': queue limit in vhost '{self.name}'"
                f" ({self.options.limits[MAX_QUEUES]}) is reached"
            )

    def add_queue(
        self, command: DeclareQueue, metadata: Metadata = NO_METADATA, number: int = 0
    ) -> Queue:
        """Make a queue whose name is free. One with a `number` comes from the store."""
        is_stream = type_of(command.arguments) == STREAM
        if not number:
            pack_name(command.name)
            check_declaration(command, self.label("queue", command.name))
            if is_stream:
                self.resources.streams.check_format(self.label("queue", command.name))
        self._pending_deletions.finish(("queue", command.name))
        kind = StreamQueue if is_stream else StandardQueue
        queue = kind(self, self.resources, number or self.store.new_id(), command)
        queue.set_metadata(metadata)
        self.queues[queue.name] = queue
        self._apply_rules(queue)
        self.topology.changed()
        if not number:
            self._save_queue(queue)
        for observer in self.shared.observers:
            observer.queue_added(self, queue)
        return queue

    def native_queue(self, name: str) -> Queue:
        if name in self.queues:
            return self.queues[name]
        return self.add_queue(DeclareQueue(name=name), NATIVE)

    def change_metadata(self, queue: Queue, metadata: Metadata) -> None:
        queue.set_metadata(metadata)
        self._apply_rules(queue)
        self._save_queue(queue)

    def change_arguments(self, queue: Queue, arguments: Mapping[str, Any]) -> None:
        """Change the arguments of a queue of the router's own, which follow its settings."""
        queue.declaration = attrs.evolve(queue.declaration, arguments=arguments)
        self._apply_rules(queue)

    def delete_queue(self, queue: Queue) -> None:
        del self.queues[queue.name]
        self.topology.changed()
        queue.close(NotFound(f"{self.label('queue', queue.name)} was deleted"))
        self.topology.counters.of_deleted_queues.add(queue.counters.values())
        self._delete_definition("queue", queue.name, self.bindings_to(queue), queue)
        for observer in self.shared.observers:
            observer.queue_deleted(self, queue)

    def install_exchange(self, exchange: Exchange) -> None:
        """Add an exchange that another Swiftlet makes anew at each start. It is not saved."""
        self.exchanges[exchange.name] = exchange

    def add_exchange(
        self, command: DeclareExchange, number: int = 0, save: bool = True
    ) -> Exchange:
        try:
            exchange = new_exchange(
                self.shared.exchange_types, command, self.label("exchange", command.name)
            )
        except (Unsupported, PreconditionFailed) as error:
            if save:
                raise
            log.error("%s refuses messages: %s", self.label("exchange", command.name), error)
            exchange = MissingTypeExchange(command)
        self._pending_deletions.finish(("exchange", command.name))
        if command.type == DELAYING_TYPE:
            number = number or self.store.new_id()
            hidden = DeclareQueue(name=command.name, durable=command.durable)
            exchange.delay_queue = DelayQueue(self, self.resources, number, hidden)
        self.exchanges[command.name] = exchange
        self._apply_alternate(exchange)
        if command.durable and save:
            self._saved.put("exchange", command.name, command, number=number)
        return exchange

    def delete_exchange(self, exchange: Exchange) -> None:
        exchange.deleted = True
        del self.exchanges[exchange.name]
        self.topology.changed()
        if exchange.delay_queue is not None:
            exchange.delay_queue.close(NotFound("the exchange was deleted"))
        bindings = [*exchange.bindings.values(), *self.bindings_to(exchange)]
        self._delete_definition("exchange", exchange.name, bindings)

    def bindings_to(self, destination: Queue | Exchange) -> list[Binding]:
        return list(self._incoming.get(destination, {}).values())

    def bind(self, command: Bind, save: bool = True) -> None:
        source = self.exchange(command.source)
        pack_name(command.key)
        if command.to_exchange:
            binding = Binding(command, None, self.exchange(command.destination))
            durable = self.exchange(command.destination).declaration.durable
        else:
            binding = Binding(command, self.queue(command.destination), None)
            durable = self.queue(command.destination).durable
        if binding.identity in source.bindings:
            return
        source.add(binding)
        binding.source = source
        self._incoming.setdefault(binding.queue or binding.exchange, {})[binding.identity] = binding
        self.topology.changed()
        if durable and source.declaration.durable and save:
            self._saved.put("binding", binding.identity, command)
        for observer in self.shared.observers:
            observer.bound(self, binding)

    def unbind(self, command: Bind) -> None:
        source = self.exchanges.get(command.source)
        binding = None if source is None else source.bindings.get(identity_of(command))
        if source is not None and binding is not None:
            self._remove_binding(source, binding)

    def set_policy(self, policy: Policy, save: bool = True) -> None:
        if save:
            policy.check()
            self._saved.put(policy.kind, policy.name, policy)
        self.policies_of(type(policy))[policy.name] = policy
        for queue_type in (CLASSIC, QUORUM):
            if policy.applies_to(queue_type) and (keys := policy.lacked_keys(queue_type)):
                unless = "" if policy.strict else ", unless that would drop more messages"
                label = self.label(policy.kind, policy.name)
                log.warning("%s queues skip %s, as it has %s%s", queue_type, label, keys[0], unless)
        self.reapply_rules()

    def policies_of(self, kind: type[Policy]) -> dict[str, Policy]:
        return self.operator_policies if kind is OperatorPolicy else self.policies

    def delete_policy(self, name: str, kind: type[Policy] = Policy) -> None:
        if self.policies_of(kind).pop(name, None) is None:
            raise NotFound(f"no {self.label(kind.kind, name)}")
        self._saved.delete(kind.kind, name)
        self.reapply_rules()

    def reapply_rules(self) -> None:
        self.scheduler.start(self._apply_policies())

    def _apply_rules(self, queue: Queue) -> None:
        metadata = queue.metadata
        defaults = self.shared.native_rules if metadata.native else self.shared.declared_rules
        if queue.name == defaults.dead_letter_queue:
            defaults = attrs.evolve(self.shared.declared_rules, dead_letter_queue="")
        # RabbitMQ has no queue like those that the router makes, so its types do not bind them.
        is_ours = metadata.native or metadata.backlog is not None
        is_ours = is_ours and type_of(queue.declaration.arguments) == CLASSIC
        policies = [*self.policies.values(), *self.operator_policies.values()]
        rules = queue_rules(policies, queue.declaration, metadata.rules, defaults, is_ours)
        queue.apply(attrs.evolve(rules, expires_ms=UNLIMITED) if metadata.awaited else rules)

    def clear(self) -> Iterator[int]:
        """Delete all that the host holds, and yield the cost of each step."""
        while self.queues or self.exchanges:
            # They are popped one by one, or the list would free them all in the last turn.
            queues = list(self.queues.values())
            while queues:
                if not (queue := queues.pop()).deleted:
                    self.delete_queue(queue)
                yield from self._pending_deletions.steps()
            for name in list(self.exchanges):
                if exchange := self.exchanges.get(name):
                    self.delete_exchange(exchange)
                yield from self._pending_deletions.steps()
        for policy in [*self.policies.values(), *self.operator_policies.values()]:
            self.delete_policy(policy.name, type(policy))
        self._dead_letters.close()

    def dead_letter(self, queue: Queue, message: Message, reason: str, detail: str) -> None:
        self._dead_letters.add(queue, message, reason, detail)

    def restore_dead_letters(self, queue: Queue, records: Records) -> None:
        self._dead_letters.restore(queue, records)

    def has_unsaved_dead_letters(self) -> bool:
        return self._dead_letters.has_unsaved()

    def forget_remains(self, queue: Queue) -> None:
        """The last dead letter of a deleted queue has gone."""
        queue.drop_stored()
        self._saved.delete_remains(queue)

    def dead_letter_unqueued(self, queue_name: str, message: Message, detail: str) -> None:
        """Put a message that never reached its queue in the default dead-letter queue."""
        stand_in = Queue(self, self.resources, 0, DeclareQueue(name=queue_name))
        stand_in.apply(self.shared.native_rules)
        self.dead_letter(stand_in, message, "rejected", detail)

    def release_held(self, queue: Queue, level: int, message: Message) -> None:
        if level == UNDELIVERABLE:
            self._dead_letters.forward(queue, message)
        elif isinstance(queue, DelayQueue):
            route_delayed(self.topology, self.shared.enqueuer, queue, message)
        else:
            self.shared.enqueuer.send_due(queue, message)

    def _save_queue(self, queue: Queue) -> None:
        if queue.durable:
            more = {"number": queue.number, "traits": queue.metadata.to_saved()}
            self._saved.put("queue", queue.name, queue.declaration, **more)

    def _delete_definition(
        self, kind: str, name: str, bindings: list[Binding], queue: Queue | None = None
    ) -> None:
        """The saved definition goes last, so that no crash leaves a binding without an end."""

        def steps() -> Iterator[int]:
            while bindings:
                binding = bindings.pop()
                if binding.source is not None:
                    self._remove_binding(binding.source, binding)
                yield _CHANGE_COST
            self._saved.delete(kind, name)
            if queue is not None and queue.durable and queue.waiting_dead_letters:
                self._saved.put_remains(queue)

        self.scheduler.spend(_DELETE_COST)
        if len(bindings) <= _FEW_BINDINGS:
            self.scheduler.spend(sum(steps()))
        else:
            self._pending_deletions.start((kind, name), steps())

    def _remove_binding(self, source: Exchange, binding: Binding) -> None:
        source.remove(binding)
        binding.source = None
        destination = binding.queue or binding.exchange
        del self._incoming[destination][binding.identity]
        if not self._incoming[destination]:
            del self._incoming[destination]
        self.topology.changed()
        self._saved.delete("binding", binding.identity)
        for observer in self.shared.observers:
            observer.unbound(self, binding)
        if source.declaration.auto_delete and not source.bindings and not source.deleted:
            self.delete_exchange(source)

    def _apply_policies(self) -> Iterator[int]:
        for exchange in list(self.exchanges.values()):
            self._apply_alternate(exchange)
            yield _CHANGE_COST
        for queue in list(self.queues.values()):
            if not queue.deleted:
                self._apply_rules(queue)
            yield _CHANGE_COST + len(self.policies) + len(self.operator_policies)

    def _apply_alternate(self, exchange: Exchange) -> None:
        policy = exchange_policy(self.policies.values(), exchange.name)
        definition = {} if policy is None else policy.definition_for(exchange.name)
        values = {**definition, **exchange.declaration.arguments} if exchange.name else {}
        exchange.alternate = values.get("alternate-exchange")
        self.topology.changed()
