"""A virtual host: makes, saves and deletes its queues, exchanges, bindings and policies."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model.commands import Bind, DeclareExchange, DeclareQueue
from parleymq.stacks.model.errors import NotFound, PreconditionFailed, Unsupported
from parleymq.stacks.model.message import Message, pack_name
from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.turn import Turn

from .chores import Chores
from .clock_steps import ClockSteps
from .dead_letters import DeadLetters, routing_keys
from .departures import Departures
from .exchange import Binding, Exchange, identity_of
from .exchange_types import ConsistentHashExchange, DirectExchange, HeadersExchange, StandIn
from .marks import Marks
from .memory import Memory
from .policies import Policy, exchange_policy, queue_rules
from .queue import UNDELIVERABLE, Queue, Surroundings
from .rules import CLASSIC, QUORUM, UNLIMITED, Rules, check_declaration, check_values, type_of
from .sender import Sender
from .switch import Switch, WaitingRoom, mark_as_waited
from .target import split_by_further_keys
from .topic_exchange import TopicExchange

log = logging.getLogger("parleymq.queues")

DELAYING_TYPE: Final = "x-delayed-message"
NATIVE_TRAIT: Final = "native"
"""Marks a queue that was made by using its name, and so has the JMS defaults."""
RULES_TRAIT: Final = "rules"
"""Holds what an administrator set on this queue alone, by policy key. It overrides the policy."""
AWAITED_TRAIT: Final = "awaited"
"""Marks a queue that messages were moved into. It does not expire until they are consumed."""
FORWARDED_TRAIT: Final = "backlog"
"""Marks a queue that the router itself drains, and whose Swiftlet says why it does not."""

EXCHANGE_TYPES: Final[Mapping[str, Callable[[DeclareExchange], Exchange]]] = {
    "direct": DirectExchange,
    "fanout": Exchange,
    "topic": TopicExchange,
    "headers": HeadersExchange,
    "x-consistent-hash": ConsistentHashExchange,
}
BUILT_IN: Final = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}
_DELETE_EFFORT: Final = 24
_CHANGE_EFFORT: Final = 16
_FEW_BINDINGS: Final = 16
"""These go in the commit of their queue or exchange, however busy the turn."""


class Observer:
    """Told of changes in any virtual host, within the turn that makes them."""

    def host_added(self, host: "VirtualHost") -> None: ...
    def host_deleted(self, host: "VirtualHost") -> None: ...
    def queue_added(self, host: "VirtualHost", queue: Queue) -> None: ...
    def queue_deleted(self, host: "VirtualHost", queue: Queue) -> None: ...
    def bound(self, host: "VirtualHost", binding: Binding) -> None: ...
    def unbound(self, host: "VirtualHost", binding: Binding) -> None: ...


@attrs.define(kw_only=True)
class Shared:
    """What a router's virtual hosts have in common."""

    turn: Turn
    store: Store
    chores: Chores
    memory: Memory
    marks: Marks
    clock_steps: ClockSteps
    sender: Sender
    declared_rules: Rules
    native_rules: Rules
    exchange_types: dict[str, Callable[[DeclareExchange], Exchange]]
    observers: list[Observer] = attrs.field(factory=list)


def new_exchange(shared: Shared, command: DeclareExchange, owner: str) -> Exchange:
    """Check a declaration and build its exchange, without changing anything."""
    pack_name(command.name)
    check_values({"alternate-exchange": command.arguments.get("alternate-exchange", "")}, "", owner)
    delaying = command.type == DELAYING_TYPE
    kind = command.arguments.get("x-delayed-type") if delaying else command.type
    if not isinstance(kind, str) or kind not in shared.exchange_types:
        if delaying:
            raise PreconditionFailed(f"x-delayed-type must be an exchange type, for {owner}")
        raise Unsupported(f"unknown exchange type {kind!r}")
    return shared.exchange_types[kind](command)


class VirtualHost(Surroundings):
    """Nothing here checks a permission: `CoreClient` does that, for what clients ask."""

    def __init__(self, name: str, shared: Shared) -> None:
        super().__init__(
            name,
            shared.turn,
            shared.store,
            shared.chores,
            shared.memory,
            shared.marks,
            shared.clock_steps,
        )
        self.shared = shared
        self.switch = Switch()
        self.queues = self.switch.queues
        self.exchanges = self.switch.exchanges
        self.policies: dict[str, Policy] = {}
        self.default_queue_type = CLASSIC
        self._incoming: dict[object, dict[str, Binding]] = {}
        self._departures = Departures(self.chores)
        self._dead_letters = DeadLetters(self.turn, self.switch, shared.sender, self.native_queue)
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

    def set_default_queue_type(self, queue_type: str) -> None:
        self.default_queue_type = queue_type
        saved = self.store.get("vhost", self.name) or {}
        self.store.put("vhost", self.name, saved | {"default_queue_type": queue_type})

    def add_queue(
        self, command: DeclareQueue, traits: Mapping[str, Any] | None = None, number: int = 0
    ) -> Queue:
        """Make a queue whose name is free. One with a `number` comes from the store."""
        if not number:
            pack_name(command.name)
            check_declaration(command, self.label("queue", command.name))
        self._departures.finish(("queue", command.name))
        queue = Queue(self, number or self.store.new_id(), command)
        queue.traits = dict(traits or {})
        self.queues[queue.name] = queue
        self.apply_rules(queue)
        self.switch.changed()
        if queue.durable and not number:
            self.save_queue(queue)
        for observer in self.shared.observers:
            observer.queue_added(self, queue)
        return queue

    def native_queue(self, name: str) -> Queue:
        if name in self.queues:
            return self.queues[name]
        return self.add_queue(DeclareQueue(name=name), {NATIVE_TRAIT: True})

    def save_queue(self, queue: Queue) -> None:
        self._save("queue", queue.name, queue.declaration, number=queue.number, traits=queue.traits)

    def delete_queue(self, queue: Queue) -> None:
        del self.queues[queue.name]
        self.switch.changed()
        queue.close(NotFound(f"{self.label('queue', queue.name)} was deleted"))
        self._retire("queue", queue.name, self.bindings_to(queue))
        for observer in self.shared.observers:
            observer.queue_deleted(self, queue)

    def add_exchange(
        self, command: DeclareExchange, number: int = 0, save: bool = True
    ) -> Exchange:
        try:
            exchange = new_exchange(self.shared, command, self.label("exchange", command.name))
        except (Unsupported, PreconditionFailed) as error:
            if save:
                raise
            log.error("%s refuses messages: %s", self.label("exchange", command.name), error)
            exchange = StandIn(command)
        self._departures.finish(("exchange", command.name))
        if command.type == DELAYING_TYPE:
            number = number or self.store.new_id()
            hidden = DeclareQueue(name=command.name, durable=command.durable)
            exchange.waiting_room = WaitingRoom(self, number, hidden)
        self.exchanges[command.name] = exchange
        self._apply_alternate(exchange)
        if command.durable and save:
            self._save("exchange", command.name, command, number=number)
        return exchange

    def delete_exchange(self, exchange: Exchange) -> None:
        exchange.deleted = True
        del self.exchanges[exchange.name]
        self.switch.changed()
        if exchange.waiting_room is not None:
            exchange.waiting_room.close(NotFound("the exchange was deleted"))
        bindings = [*exchange.bindings.values(), *self.bindings_to(exchange)]
        self._retire("exchange", exchange.name, bindings)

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
        self.switch.changed()
        if durable and source.declaration.durable and save:
            self._save("binding", binding.identity, command)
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
            self._save("policy", policy.name, policy)
        self.policies[policy.name] = policy
        for queue_type in (CLASSIC, QUORUM):
            if policy.applies_to(queue_type) and (keys := policy.lacked_keys(queue_type)):
                unless = "" if policy.strict else ", unless that would drop more messages"
                label = self.label("policy", policy.name)
                log.warning("%s queues skip %s, as it has %s%s", queue_type, label, keys[0], unless)
        self.reapply_rules()

    def delete_policy(self, name: str) -> None:
        if self.policies.pop(name, None) is None:
            raise NotFound(f"no {self.label('policy', name)}")
        self._unsave("policy", name)
        self.reapply_rules()

    def reapply_rules(self) -> None:
        self.chores.start(self._apply_policies())

    def apply_rules(self, queue: Queue) -> None:
        native = queue.traits.get(NATIVE_TRAIT)
        defaults = self.shared.native_rules if native else self.shared.declared_rules
        if queue.name == defaults.dead_letter_queue:
            defaults = attrs.evolve(self.shared.declared_rules, dead_letter_queue="")
        # RabbitMQ has no queue like those that the router makes, so its types do not bind them.
        is_ours = bool(native or FORWARDED_TRAIT in queue.traits)
        is_ours = is_ours and type_of(queue.declaration.arguments) == CLASSIC
        overrides, policies = queue.traits.get(RULES_TRAIT, {}), self.policies.values()
        rules = queue_rules(policies, queue.declaration, overrides, defaults, is_ours)
        if AWAITED_TRAIT in queue.traits:
            rules = attrs.evolve(rules, expires_ms=UNLIMITED)
        queue.apply(rules)

    def clear(self) -> Iterator[int]:
        """The steps that delete all that it holds."""
        while self.queues or self.exchanges:
            # One by one, since a list that kept them would free them all in its last turn.
            queues = list(self.queues.values())
            while queues:
                if not (queue := queues.pop()).deleted:
                    self.delete_queue(queue)
                yield from self._departures.steps()
            for name in list(self.exchanges):
                if exchange := self.exchanges.get(name):
                    self.delete_exchange(exchange)
                yield from self._departures.steps()
        for name in list(self.policies):
            self.delete_policy(name)

    def dead_letter(self, queue: Queue, message: Message, reason: str, detail: str) -> None:
        self._dead_letters.add(queue, message, reason, detail)

    def release_held(self, queue: Queue, lane: int, message: Message) -> None:
        if lane == UNDELIVERABLE:
            self._dead_letters.forward(queue, message)
        elif isinstance(queue, WaitingRoom):
            self._route_delayed(queue, lane, message)
        else:
            self.shared.sender.send_due(queue, message)

    def _route_delayed(self, room: WaitingRoom, lane: int, message: Message) -> None:
        exchange, due = self.exchanges[room.name], message.copy()
        mark_as_waited(due)
        keys = routing_keys(due)
        try:
            queues = self.switch.walk(exchange, keys, due, exchange)
        except Unsupported:
            # The plugin of an exchange's type is missing, and may come back.
            self.shared.sender.retry_later(room, lane, message)
            return
        if queues:
            for to, part in split_by_further_keys(queues, due, keys[1:]):
                self.shared.sender.send_confirmed(to, part)
        else:
            self.dead_letter(room, message, "no binding matched when its delay ended", "")

    def _retire(self, kind: str, name: str, bindings: list[Binding]) -> None:
        """The saved definition goes last, so that no crash leaves a binding without an end."""

        def steps() -> Iterator[int]:
            while bindings:
                binding = bindings.pop()
                if binding.source is not None:
                    self._remove_binding(binding.source, binding)
                yield _CHANGE_EFFORT
            self._unsave(kind, name)

        self.chores.spend(_DELETE_EFFORT)
        if len(bindings) <= _FEW_BINDINGS:
            self.chores.spend(sum(steps()))
        else:
            self._departures.start((kind, name), steps())

    def _remove_binding(self, source: Exchange, binding: Binding) -> None:
        source.remove(binding)
        binding.source = None
        destination = binding.queue or binding.exchange
        del self._incoming[destination][binding.identity]
        if not self._incoming[destination]:
            del self._incoming[destination]
        self.switch.changed()
        self._unsave("binding", binding.identity)
        for observer in self.shared.observers:
            observer.unbound(self, binding)
        if source.declaration.auto_delete and not source.bindings and not source.deleted:
            self.delete_exchange(source)

    def _apply_policies(self) -> Iterator[int]:
        for exchange in list(self.exchanges.values()):
            self._apply_alternate(exchange)
            yield _CHANGE_EFFORT
        for queue in list(self.queues.values()):
            if not queue.deleted:
                self.apply_rules(queue)
            yield _CHANGE_EFFORT + len(self.policies)

    def _apply_alternate(self, exchange: Exchange) -> None:
        policy = exchange_policy(self.policies.values(), exchange.name)
        definition = {} if policy is None else policy.definition_for(exchange.name)
        values = {**definition, **exchange.declaration.arguments} if exchange.name else {}
        exchange.alternate = values.get("alternate-exchange")
        self.switch.changed()

    def _save(self, kind: str, name: str, definition: attrs.AttrsInstance, **more: Any) -> None:
        key = f"{self.name}\0{name}"
        # Keys that a later release saved are kept, so that going back and forth loses nothing.
        saved = self.store.get(kind, key) or {}
        self.store.put(kind, key, saved | attrs.asdict(definition) | more | {"vhost": self.name})

    def _unsave(self, kind: str, name: str) -> None:
        self.store.delete(kind, f"{self.name}\0{name}")
