"""Targets that damage a store: as a disk does, and under checksums that are right."""

import contextlib
import copy
import functools
from zlib import crc32

from librt.strings import BytesWriter

from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.queues.hosts.repair import repair_definitions
from parleymq.swiftlets.store import layout
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.salvage import salvage
from parleymq.swiftlets.store.scan import LogScan
from tests.fuzz import seeds, speakers
from tests.fuzz.edits import Script, chosen
from tests.fuzz.oddities import Sealed
from tests.fuzz.rig import Rig, no_tracebacks, run_offline
from tests.fuzz.speakers import sized
from tests.fuzz.target import scripted
from tests.support.memory_disk import MemoryDisk
from tests.support.store_rig import StoreRig

_SALT = b"saltsalt"


@functools.cache
def _filled_disk():
    rig = StoreRig(segment_bytes=4096)
    for number in range(30):
        id = rig.send(b"%200d" % number, 1, 2)
        if number % 3:
            rig.remove(1, id, id + 1)
    rig.settle(3)
    return rig.disk


@scripted()
def store(data):
    """Damage of any kind is refused or reported. What is read all the same is what was written."""
    disk = copy.deepcopy(_filled_disk())
    for at in range(1, len(data) - 5, 6):
        how, which, high, low, value = data[at : at + 5]
        name = chosen(sorted(disk.files), [which])
        content = disk.files[name].content
        place = (high << 8 | low) % (len(content) + 1)
        if how % 8 == 0:
            del content[place:]
        elif how % 8 == 1 and len(disk.files) > 1:
            del disk.files[name]
        elif how % 8 == 2:
            content[place : place + value] = bytes(value)
        elif how % 8 == 3:
            content += content[place:]
        else:
            content[place : place + 1] = bytes([value])
    with no_tracebacks():
        with contextlib.suppress(StoreError):
            LogScan(disk)
        with contextlib.suppress(StoreError, StartError):
            rig = StoreRig(disk)
            assert set(rig.bodies(2)) <= {b"%200d" % number for number in range(30)}
            rig.send(b"more", 1)
            rig.settle(2)


async def _fill(disk):
    async with Rig(disk) as rig:
        publish = ["basic.publish", {"key": "a"}, *seeds.message_091()]
        line = await speakers.speak_091(rig, *seeds.AMQP_091[:4], publish, publish)
        for step in (publish, ["basic.get", {"queue": "a", "no_ack": True}], *seeds.SUBSCRIBING):
            await line.say(speakers.frame_091(*step))


@functools.cache
def _commits():
    """What a real router wrote, as steps. Definitions come and go, but are not changed."""
    disk, steps = MemoryDisk(), []
    run_offline(_fill(disk))
    (name,) = [name for name in disk.files if name.endswith(".segment")]
    data, at = bytes(disk.files[name].content), layout.SEGMENT_HEADER_BYTES
    while header := layout.unpack_commit_header(data, at, data[at : at + layout.SALT_BYTES]):
        index_at = at + layout.COMMIT_HEADER_BYTES
        block_at = index_at + header.index_bytes
        entry, entries = layout.CommitIndexReader(data[index_at:block_at]), []
        while entry.next():
            if entry.kind == layout.BLOCK:
                block = data[block_at + layout.BLOCK_HEADER_BYTES : block_at + entry.size]
                entries.append([entry.kind, entry.first, entry.end, entry.count, block])
                block_at += entry.size
            elif entry.kind < layout.PUT:
                entries.append([entry.kind, entry.queue_index_number, entry.first, entry.end])
            else:
                value = entry.value or None
                entries.append(Sealed([entry.kind, entry.value_kind, entry.key, value]))
        steps.append(["commit", header.oldest, header.next_id, entries])
        at += header.size()
    return steps


def _commit(spoil, oldest, next_id, entries):
    index, blocks = BytesWriter(), b""
    for kind, *fields in entries:
        if kind <= layout.MOVED_BLOCK:
            block = spoil(fields[3])
            block = sized(block)[:4] + crc32(block).to_bytes(4) + block
            layout.write_block_entry(index, *fields[:3], len(block), kind - layout.BLOCK)
            blocks += block
        elif kind < layout.PUT:
            layout.write_run_entry(index, kind, *fields)
        else:
            layout.write_value_entry(index, *fields)
    is_plain = not blocks and all(kind < layout.PUT for kind, *_ in entries)
    entries = spoil(index.getvalue()) if is_plain else index.getvalue()
    header = layout.CommitHeader(len(entries), len(blocks), crc32(entries))
    header.oldest, header.next_id = oldest, next_id
    return header.pack(_SALT) + entries + blocks


async def _serve(disk):
    async with Rig(disk) as rig:
        await speakers.speak_091(rig, ["basic.consume", {"queue": "a", "no_ack": True}])
        await rig.settle(1000)
        rig.kernel.failure = ""


@scripted()
def commits(data):
    """Nonsense under good checksums. Repair gives a sound store, and a start refuses or copes."""
    script, content = Script(_commits(), data), layout.pack_segment_header(1, 0, _SALT)
    for number, step in enumerate(script.steps):
        with contextlib.suppress(Exception):
            content += _commit(functools.partial(script.spoiled, number), *step[1:])
    disk, repaired = MemoryDisk(), MemoryDisk()
    disk.create(layout.segment_name(1), content)
    with no_tracebacks():
        scan = LogScan(disk)
        list(repair_definitions(scan.contents))
        run_offline(salvage(scan, disk, repaired))
        assert not LogScan(repaired).problems
        run_offline(_serve(repaired))
    with contextlib.suppress(StartError, StoreError), no_tracebacks():
        run_offline(_serve(disk))
