"""The active's part of `parleymq ha recover`: puts messages that were set aside in their queues.

What has come back is noted in the same commit, by the messages' former ids and times of arrival.
Those are the same in every instance's file, so no message comes back twice.
"""

from typing import Any, Final

from parleymq.stacks.model.errors import LimitExceeded, NotFound, PreconditionFailed
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.model.ports.publishing import REFUSED
from parleymq.stacks.model.values import unpack_value
from parleymq.swiftlets.ha.set_aside import ENTRY_ITEMS
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.queues.enqueue.enqueuer import Publisher
from parleymq.swiftlets.queues.hosts.repair import is_well_formed
from parleymq.swiftlets.queues.hosts.saved_definitions import restore
from parleymq.swiftlets.queues.metadata import Metadata
from parleymq.swiftlets.queues.queue import UNDELIVERABLE, Queue
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.blocks import BlockReader, block_end
from parleymq.swiftlets.store.id_set import IdSet
from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

_KIND: Final = "brought_back"
_PIECES: Final = "pieces of set-aside messages"
_MAX_BYTES: Final = 2**31


def differing(call: Call, definitions: Any) -> list[list[Any]]:
    """Return the set-aside definitions that differ on this router.

    Each comes as a kind, a key and a packed value, and goes back as a kind, a key and whether that
    value was None.
    """
    store = call.kernel.get(StoreSwiftlet).store
    try:
        return [
            [kind, key, packed is None]
            for kind, key, packed in definitions
            if _comparable(store.get(kind, key)) != _comparable(packed and unpack_value(packed))
        ]
    except (TypeError, ValueError) as error:
        raise PreconditionFailed(f"these are no set-aside definitions: {error}") from error


def take_piece(call: Call, piece: Any, is_last: bool) -> dict[str, Any] | None:
    """Collect a piece of one queue's set-aside messages, which may not fit in one request.

    After the last piece, put the messages back.
    """
    data = call.visit.kept.pop(_PIECES, bytearray())
    if not isinstance(piece, bytes):
        raise PreconditionFailed("piece must be bytes")
    if len(data) + len(piece) > _MAX_BYTES:
        raise LimitExceeded(f"the pieces are limited to {_MAX_BYTES} bytes in all")
    data += piece
    if not is_last:
        call.visit.kept[_PIECES] = data
        return None
    try:
        queue_index = unpack_value(data)
        messages = _messages(queue_index["messages"], queue_index["runs"])
        kind, saved, level = (
            queue_index["kind"],
            queue_index["definition"],
            int(queue_index["level"]),
        )
        is_sound = bool(queue_index["sound"])
        if not is_well_formed(kind, saved):
            raise ValueError("their queue's definition makes no sense")
    except (TypeError, ValueError, LookupError) as error:
        raise PreconditionFailed(f"these are no set-aside messages: {error}") from error
    if reason := call.kernel.get(StoreSwiftlet).space.reason:
        raise PreconditionFailed(f"the router blocks publishers: {reason}")
    return _recover(call.kernel.get(QueuesSwiftlet), kind, saved, level, messages, is_sound)


def _comparable(saved: Any) -> Any:
    """Drop a queue's number: one that was declared again is still the same to its users."""
    return saved | {"number": 0} if isinstance(saved, dict) else saved


def _messages(block: bytes, runs: list[list[int]]) -> list[Message]:
    if block_end(block, 0) != len(block):
        raise ValueError("they fail their checksum")
    reader = BlockReader([(first, end) for first, end in runs], ENTRY_ITEMS)
    reader.read(block, 0, len(block))
    return reader.messages


def _recover(
    queues: QueuesSwiftlet,
    kind: str,
    saved: dict[str, Any],
    level: int,
    messages: list[Message],
    is_sound: bool,
) -> dict[str, Any]:
    store = queues.resources.store
    key = "\0".join((kind, saved["vhost"], saved["name"], str(level)))
    spans = store.get(_KIND, key) or []
    wanted = _not_in(spans, messages)
    outcome: dict[str, Any] = {"brought": 0, "known": len(messages) - len(wanted), "problem": ""}
    if not wanted:
        return outcome
    queue, outcome["made"] = _destination(queues, kind, saved)
    done: list[Message] = []
    for message in wanted:
        if _still_holds(store, saved["number"] << LEVEL_BITS | level, message):
            outcome["known"] += 1
        elif problem := _send(queues, queue, level, message):
            outcome["problem"] = problem
            break
        else:
            outcome["brought"] += 1
        done.append(message)
    if outcome["brought"] and kind == "queue":
        queues.expiry_holds.hold(queue)
    if done:
        store.put(_KIND, key, spans + _spans(done, is_sound))
    return outcome


def _not_in(spans: list[list[int]], messages: list[Message]) -> list[Message]:
    """Return the messages that no span covers.

    Arrival times tell apart two messages that got the same id in diverged logs of the group.
    """
    near = [s for s in spans if messages and s[0] <= messages[-1].id and s[1] > messages[0].id]
    return [
        message
        for message in messages
        if not any(
            first <= message.id < end and earliest_ms <= message.arrived_at_ms <= latest_ms
            for first, end, earliest_ms, latest_ms in near
        )
    ]


def _spans(messages: list[Message], is_sound: bool) -> list[list[int]]:
    """Return the ranges of ids and arrival times that record these messages as recovered.

    If the log was undamaged, no other instance's file has a message for a gap, so one range is
    enough.
    """
    ids, times = IdSet(), [message.arrived_at_ms for message in messages]
    for message in messages:
        ids.append(message.id)
    whole = (messages[0].id, messages[-1].id + 1)
    return [[*run, min(times), max(times)] for run in ([whole] if is_sound else ids.runs(*whole))]


def _destination(queues: QueuesSwiftlet, kind: str, saved: dict[str, Any]) -> tuple[Queue, bool]:
    """Return the queue that the messages go back to, and whether it had to be declared."""
    vhost, name = saved["vhost"], saved["name"]
    metadata = Metadata.from_saved(saved.get("traits", {}))
    if kind == "exchange":
        queue = queues.host(vhost).exchange(name).delay_queue
    elif vhost in queues.hosts and name in queues.hosts[vhost].queues:
        queue = queues.host(vhost).queue(name)
    elif metadata.subscription is None and metadata.backlog is None and not metadata.unknown:
        return queues.add_host(vhost).add_queue(restore(DeclareQueue, saved), metadata), True
    else:
        raise NotFound("it belongs to a subscription or to another router; make that again first")
    if queue is None or not queue.durable:
        raise PreconditionFailed(f"the {kind} that now has this name would not keep them")
    return queue, False


def _still_holds(store: Store, queue_index: int, message: Message) -> bool:
    if (
        queue_index not in store.queue_indexes
        or store.queue_indexes[queue_index].ids().next_from(message.id) != message.id
    ):
        return False
    held = store.read(store.queue_indexes[queue_index].ids(), message.id, 1)[0]
    return (held.arrived_at_ms, held.body) == (message.arrived_at_ms, message.body)


def _send(queues: QueuesSwiftlet, queue: Queue, level: int, message: Message) -> str:
    """Enqueue the message, or return why the queue refuses. Nothing is dropped to make room."""
    enqueuer, copy = queues.shared.enqueuer, message.copy()
    # It may have been delivered before it was set aside.
    copy.id, copy.deliveries = 0, 1
    if level == UNDELIVERABLE:
        enqueuer.retry_later(queue, level, copy)
        return ""
    publisher = Publisher(queues.host(queue.host.name).topology, enqueuer)
    publisher.forbid_eviction()
    if not queue.selects(copy, publisher):
        return "its selector does not match; subscribe with the former one"
    return "the queue is full" if enqueuer.send([queue], copy, publisher) == REFUSED else ""
