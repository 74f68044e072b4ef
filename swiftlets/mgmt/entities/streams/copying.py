"""The commands through which `parleymq migrate` copies another broker's stream."""

from typing import Any, Final

from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed, QueueFull
from parleymq.stacks.model.formats.entry_runs import entry_runs
from parleymq.stacks.model.ports.streams import MAX_CHUNK_ENTRIES
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import Command, fixed
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.kinds.stream.loading import OWN_PREFIX, Loader, SourceChunk
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

_MAX_OFFSET: Final = 2**52
"""Sets of offsets hold 54 bits, and a copy must have room to grow."""
_MAX_CHUNKS: Final = 4096


def _progress(call: Call, stream: StreamQueue, source: str) -> dict[str, Any]:
    loader = Loader(stream, source)
    return {
        "obstacle": loader.obstacle(),
        "next": loader.next_offset(),
        "same_below": loader.same_below(),
        "first": stream.log.spans.start,
    }


def _load(
    call: Call,
    stream: StreamQueue,
    source: str,
    chunks: Any = (),
    offsets: dict[str, Any] | None = None,
    sequences: dict[str, Any] | None = None,
) -> dict[str, Any]:
    call.require_tag("load a stream")
    if reason := call.kernel.get(StoreSwiftlet).space.reason:
        raise QueueFull(f"publishers are blocked: {reason}")
    offsets = offsets or {}
    sequences = {k: v for k, v in (sequences or {}).items() if not k.startswith(OWN_PREFIX)}
    if not all(
        type(n) is int and -1 <= n < 2**64 for n in (*offsets.values(), *sequences.values())
    ):
        raise PreconditionFailed("an offset or a sequence must be a whole number of 64 bits")
    Loader(stream, source).load(_checked(call, chunks), offsets, sequences)
    return _progress(call, stream, source)


def _checked(call: Call, given: Any) -> list[SourceChunk]:
    max_bytes, now_ms = (
        call.kernel.get(NetSwiftlet).settings.max_message_bytes,
        call.kernel.turn.now_ms(),
    )
    chunks, entries = [], 0
    if not isinstance(given, list | tuple) or len(given) > _MAX_CHUNKS:
        raise PreconditionFailed(f"chunks must be a list of at most {_MAX_CHUNKS}")
    for chunk in given:
        match chunk:
            case [int(first), int(time_ms), bytes(data)] if 0 <= first < _MAX_OFFSET:
                for run in entry_runs(data, max_bytes):
                    chunks.append(SourceChunk(first, max(0, min(time_ms, now_ms)), run))
                    first, entries = first + run.records, entries + run.entries
                    if entries > MAX_CHUNK_ENTRIES:
                        raise LimitExceeded(f"a load is limited to {MAX_CHUNK_ENTRIES} entries")
            case _:
                raise PreconditionFailed(
                    "a chunk is a list of an offset below 2^52, a time and bytes"
                )
    return chunks


_SOURCE: Final = fixed("source", str, "A name for the stream that is copied.", required=True)
COMMANDS: Final = (
    Command("loaded", "How far `migrate` has copied it.", _progress, (_SOURCE,), changes=False),
    Command(
        "load",
        "Append a part of another broker's stream, as `migrate` does.",
        _load,
        (
            _SOURCE,
            fixed("chunks", object, "Each is an offset, a time and the entries.", secret=True),
            fixed("offsets", dict, "Consumers' offsets, which only move forward."),
            fixed("sequences", dict, "Publishers' sequences, which only move forward."),
        ),
    ),
)
