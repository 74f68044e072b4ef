import copy
import re
import zlib

import pytest

from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.store import layout
from parleymq.swiftlets.store.errors import Damage
from tests.support.store_rig import StoreRig

FIRST, SECOND = layout.segment_name(1), layout.segment_name(2)


def filled(count, size=100):
    rig = StoreRig(segment_bytes=4096)
    bodies = [f"<{number}>".encode().ljust(size, b".") for number in range(count)]
    for body in bodies:
        rig.send(body, 1)
    return rig, bodies


def content(rig, name):
    return rig.disk.files[name].content


def test_a_tail_cut_anywhere_keeps_the_whole_commits_before_it():
    rig, bodies = filled(3, 20)
    whole, files = bytes(content(rig, FIRST)), copy.deepcopy(rig.disk.files)
    for size in range(layout.SEGMENT_HEADER_BYTES, len(whole) + 1):
        rig.disk.files = copy.deepcopy(files)
        del content(rig, FIRST)[size:]
        rig.start()
        rig.send(b"after", 1)
        rig.start()
        assert rig.bodies(1) == [body for body in bodies if body in whole[:size]] + [b"after"]


def test_any_flipped_bit_before_the_last_proven_sync_is_reported():
    rig, _ = filled(3, 20)
    proven = len(content(rig, FIRST))
    rig.settle(3)
    whole = bytes(content(rig, FIRST))
    for at in range(proven):
        content(rig, FIRST)[at] ^= 1 << at % 8
        with pytest.raises(StartError, match=f"{FIRST} is damaged at offset") as raised:
            rig.start()
        assert 0 <= at - int(re.search(r"offset (\d+)", str(raised.value))[1]) < 100
        content(rig, FIRST)[at] ^= 1 << at % 8
        assert content(rig, FIRST) == whole


def test_what_a_restart_has_kept_becomes_proven():
    rig, bodies = filled(1)
    rig.start()
    rig.settle(2)
    content(rig, FIRST)[content(rig, FIRST).find(bodies[0])] ^= 1
    with pytest.raises(StartError, match="is damaged"):
        rig.start()


def test_cutting_the_last_segment_at_the_reported_offset_keeps_what_is_before_it():
    rig, bodies = filled(5)
    content(rig, FIRST)[content(rig, FIRST).find(bodies[2])] ^= 1
    with pytest.raises(StartError) as raised:
        rig.start()
    del content(rig, FIRST)[raised.value.__cause__.offset :]
    rig.start()
    assert rig.bodies(1) == bodies[:2]


def test_a_damaged_body_in_a_sealed_segment_is_reported_when_it_is_read():
    rig, bodies = filled(40)
    at = content(rig, FIRST).find(bodies[5])
    content(rig, FIRST)[at] ^= 1
    rig.start()
    with pytest.raises(Damage, match=f"{FIRST} is damaged at offset") as raised:
        rig.bodies(1)
    assert 0 < at - raised.value.offset < 100


def test_the_cleaner_does_not_copy_damage_and_goes_on_once_it_is_purged(caplog):
    rig, bodies = filled(200)
    content(rig, FIRST)[content(rig, FIRST).find(bodies[0])] ^= 1
    rig.remove(1, 2, 201)
    rig.settle(10)
    assert caplog.text.count(f"{FIRST} is damaged") == 1
    assert FIRST in rig.disk.names()
    rig.remove(1, 1, 2)
    rig.settle(3)
    assert FIRST not in rig.disk.names()


@pytest.mark.parametrize("name", [FIRST, SECOND])
def test_a_missing_segment_is_named(name):
    rig, _ = filled(60)
    del rig.disk.files[name]
    with pytest.raises(StartError, match=f"{name} is missing"):
        rig.start()


def test_a_sealed_segment_that_has_shrunk_is_damage():
    rig, _ = filled(40)
    del content(rig, FIRST)[layout.SEGMENT_HEADER_BYTES :]
    with pytest.raises(StartError, match=f"{FIRST} is damaged at offset 32: it was sealed at"):
        rig.start()


def test_a_body_that_holds_another_log_is_not_taken_for_commits():
    other, _ = filled(10)
    rig, bodies = filled(1)
    size = len(content(rig, FIRST))
    rig.send(bytes(content(other, FIRST)), 1)
    content(rig, FIRST)[size : size + 8] = bytes(8)
    rig.start()
    assert rig.bodies(1) == bodies


def test_a_newer_format_is_refused_untouched():
    rig, _ = filled(30)
    segment = content(rig, SECOND)
    segment[8:12] = (layout.FORMAT + 1).to_bytes(4)
    segment[28:32] = zlib.crc32(segment[:28]).to_bytes(4)
    segment += b"what this release would cut as a torn tail"
    before = {name: bytes(file.content) for name, file in rig.disk.files.items()}
    with pytest.raises(StartError, match=f"{SECOND} has store format {layout.FORMAT + 1}"):
        rig.start()
    assert {name: file.content for name, file in rig.disk.files.items()} == before


@pytest.mark.parametrize(("call", "size"), [("sync", 1), ("write", 1), ("create", 5000)])
def test_after_an_io_error_nothing_is_confirmed(call, size):
    rig, _ = filled(1)
    confirmed = []
    for failing in ({call}, set()):
        rig.disk.failing = failing
        with rig.one_turn():
            rig.add(bytes(size), 1)
            rig.store.after_sync(lambda: confirmed.append(True))
        rig.settle(2)
    assert not confirmed
    assert len(rig.failures) == 1
    assert "Input/output error" in rig.failures[0]
