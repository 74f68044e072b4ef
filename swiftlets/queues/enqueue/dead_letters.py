# parleymq: compiled
"""Republishes what a queue gives up, with its history in `x-death`, in the same commit."""

from __future__ import annotations

import datetime
from typing import Any, Final

from parleymq.stacks.model.errors import Unsupported
from parleymq.stacks.model.formats.conversion import describe, format_of
from parleymq.stacks.model.message import AMQP091, Message, address_of
from parleymq.stacks.model.ports.publishing import REFUSED
from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import Task
from parleymq.swiftlets.queues.bcc_keys import (
    DEAD_LETTER_FIELD,
    bcc_keys,
    envelope,
    is_dead_letter,
    may_have_bcc_keys,
    string_keys,
    take_bcc_keys,
)
from parleymq.swiftlets.queues.exchanges.topology import Topology
from parleymq.swiftlets.queues.queue import REFUSED_PUBLISH, SET_ASIDE, UNDELIVERABLE, Queue
from parleymq.swiftlets.queues.resources import Resources

from .enqueuer import Enqueuer
from .further_keys import split_by_further_keys
from .letter_pacing import LetterPacing
from .saved_letters import Records
from .waiting_letters import Letter

log: Final = limited_log("queues")

_LETTER_COST: Final = 48


class DeadLetters(Task):
    def __init__(self, resources: Resources, topology: Topology, enqueuer: Enqueuer) -> None:
        super().__init__()
        self._turn = resources.turn
        self._store = resources.store
        self._scheduler = resources.scheduler
        self._resources = resources
        self._topology = topology
        self._enqueuer = enqueuer
        self._letters: list[Letter] = []
        self._pacing: LetterPacing | None = None
        self._dropped: dict[tuple[Queue, str], int] = {}

    def add(self, queue: Queue, message: Message, reason: str, detail: str) -> None:
        """If a stored message has to wait, it is marked as not stored, and stays in its index."""
        rules = queue.rules
        by_default = bool(rules.dead_letter_queue) and reason in rules.kept_reasons
        # Only this commit can keep a persistent message that is in no queue index any more.
        may_wait = message.stored or not (message.durable and queue.durable)
        if message.uncommitted and not self._store.writes.disk.exhausted:
            may_wait = False
        if reason == SET_ASIDE:
            reason, by_default = "rejected", True
        elif reason == REFUSED_PUBLISH:
            reason, may_wait = "maxlen", True
        is_dropped = rules.dead_letter_exchange is None and not by_default
        strategy = "at_least_once" if rules.keeps_dead_letters else "at_most_once"
        traffic = self._resources.traffic
        traffic.count_given_up(rules.type.name, "disabled" if is_dropped else strategy, reason)
        if is_dropped:
            self._drop(queue, reason)
        elif message.is_paged_out or (
            may_wait and (queue.waiting_dead_letters or not self._store.writes.has_room())
        ):
            self._paced().add(queue, message, reason, detail)
        else:
            self._send_later(Letter(queue, message, reason, detail))

    def restore(self, queue: Queue, records: Records) -> None:
        self._paced().restore(queue, records)

    def has_unsaved(self) -> bool:
        return self._pacing is not None and self._pacing.has_unsaved()

    def close(self) -> None:
        """Drop the letters that wait, since their virtual host is gone."""
        if self._pacing is not None:
            self._pacing.clear()
            self._pacing = None

    def run(self) -> None:
        letters, self._letters = self._letters, []
        for letter in letters:
            self._readdress(letter.queue, letter.message, letter.reason, letter.detail)
            self.forward(letter.queue, letter.message)
        dropped, self._dropped = self._dropped, {}
        for (queue, why), count in dropped.items():
            queue.counters.last_drop = why
            queue.counters.last_drop_at_ms = self._turn.monotonic_ms()
            log.info("queue %r in vhost %r dropped %d: %s", queue.name, queue.host.name, count, why)

    def forward(self, source: Queue, message: Message) -> None:
        exchange = self._topology.exchanges.get(message.address.exchange)
        keys = routing_keys(message)
        try:
            routed = [] if exchange is None else self._topology.walk(exchange, keys, message, None)
        except Unsupported:
            # The plugin of an exchange's type is missing, and may come back.
            self._retry(source, message)
            return
        deaths = _deaths(message)
        queues = [queue for queue in routed if not _is_cycle(deaths, queue.name)]
        parts = split_by_further_keys(queues, message, keys[1:])
        if routed and not queues:
            self._drop(source, "a dead-letter cycle")
        elif source.rules.dead_letter_exchange is None and queues:
            # Nobody asked for the default dead-letter queue, so it must not refuse and lose any.
            self._enqueuer.send_confirmed(queues, message)
        elif (
            source.rules.keeps_dead_letters
            and not source.deleted
            and (not queues or any(self._enqueuer.full_queue(to, part) for to, part in parts))
        ):
            self._retry(source, message)
        elif not queues or REFUSED in [self._enqueuer.send(to, part) for to, part in parts]:
            self._drop(source, "no queue took the dead letter")

    def _paced(self) -> LetterPacing:
        if self._pacing is None:
            self._pacing = LetterPacing(self._resources, self._send_waiting, self._drop)
        return self._pacing

    def _send_waiting(self, letter: Letter) -> None:
        rules = letter.queue.rules
        if rules.dead_letter_exchange is None and not rules.dead_letter_queue:
            self._drop(letter.queue, "its dead-letter exchange was unset while they waited")
        else:
            self._send_later(letter)

    def _send_later(self, letter: Letter) -> None:
        """Send a letter at the end of this turn."""
        self._scheduler.spend(_LETTER_COST)
        self._store.charge_move(letter.message)
        self._store.reuse_body(letter.message)
        letter.message = letter.message.copy()
        self._letters.append(letter)
        self._turn.schedule(self)

    def _retry(self, source: Queue, message: Message) -> None:
        if not source.deleted:
            self._enqueuer.retry_later(source, UNDELIVERABLE, message)

    def _drop(self, queue: Queue, why: str) -> None:
        queue.counters.dropped += 1
        self._topology.counters.dropped += 1
        self._dropped[queue, why] = self._dropped.get((queue, why), 0) + 1
        self._turn.schedule(self)

    def _readdress(self, queue: Queue, message: Message, reason: str, detail: str) -> None:
        origin, keys = message.address, _visible_keys(message)
        death: dict[str, Any] = {
            "count": 1,
            "reason": reason,
            "queue": queue.name,
            "time": datetime.datetime.fromtimestamp(self._turn.now_ms() // 1000, datetime.UTC),
            "exchange": origin.exchange,
            "routing-keys": keys,
        }
        if message.expires_at_ms:
            death["original-expiration"] = str(
                max(0, message.expires_at_ms - message.arrived_at_ms)
            )
        earlier = _deaths(message)
        same = [d for d in earlier if d.get("queue") == queue.name and d.get("reason") == reason]
        if same and isinstance(same[0].get("count"), int):
            death = same[0] | {"count": same[0]["count"] + 1}
        added: dict[str, Any] = {"x-death": [death, *[d for d in earlier if d not in same]]}
        for which in ["last"] if earlier else ["first", "last"]:
            added[f"x-{which}-death-reason"] = reason
            added[f"x-{which}-death-queue"] = queue.name
            added[f"x-{which}-death-exchange"] = origin.exchange
        if detail:
            added["x-reject-reason"] = detail
        format = format_of(message)
        format.annotate(message, added)
        if message.expires_at_ms:
            format.clear_expiry(message)
        rules = queue.rules
        keeps_keys = queue.reroutes_by_own_keys()
        if not keeps_keys and may_have_bcc_keys(message):
            take_bcc_keys(message)
        message.extra = pack_value(
            envelope(message) | {DEAD_LETTER_FIELD: keys[1:] if keeps_keys else []}
        )
        if rules.dead_letter_exchange is None:
            # The default dead-letter queue is made when it is first needed.
            queue.host.native_queue(rules.dead_letter_queue)
            message.address = address_of("", rules.dead_letter_queue)
        else:
            key = origin.key if rules.dead_letter_key is None else rules.dead_letter_key
            message.address = address_of(rules.dead_letter_exchange, key)


def routing_keys(message: Message) -> list[str]:
    """Return the key, CC keys and BCC keys of a message that is routed once more."""
    return _visible_keys(message) + bcc_keys(message)


def _visible_keys(message: Message) -> list[str]:
    keys = envelope(message).get(DEAD_LETTER_FIELD)
    if keys is None and message.format == AMQP091:
        keys = (describe(message).properties or {}).get("CC")
    return [message.address.key, *string_keys(keys)]


def _deaths(message: Message) -> list[dict[str, Any]]:
    """Return the entries of the message's `x-death`, latest first."""
    if not is_dead_letter(message):
        return []
    deaths = (describe(message).properties or {}).get("x-death")
    return (
        [death for death in deaths if isinstance(death, dict)] if isinstance(deaths, list) else []
    )


def _is_cycle(deaths: list[dict[str, Any]], queue_name: str) -> bool:
    """A return to a queue is a cycle, unless a client has rejected the message since."""
    for death in deaths:
        if death.get("reason") == "rejected":
            return False
        if death.get("queue") == queue_name:
            return True
    return False
