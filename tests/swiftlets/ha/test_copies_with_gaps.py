"""What a standby and the active make of a copy that lacks a segment."""

import pytest

from parleymq.swiftlets.ha.common_position import common_position
from parleymq.swiftlets.ha.copy import LogCopy
from parleymq.swiftlets.ha.standby_space import StandbySpace
from parleymq.swiftlets.store.log import position_of
from tests.support.store_rig import StoreRig


@pytest.mark.parametrize("format", [1, 2])
def test_a_copy_that_lacks_a_needed_segment_is_sent_it_again(format):
    rig = StoreRig(format=format)
    for _ in range(4):
        rig.send(bytes(9000), 1)
    segments = rig.store.log.segments
    del rig.disk.files[segments[2].name]
    copy = LogCopy(rig.disk)
    assert f"{segments[2].name} is missing" in copy.problem
    common = common_position(segments, 1, copy.describe())
    assert common.position == position_of(2, segments[1].size)
    # Release 0.1.0 goes by the last segment that the standby names.
    assert format == 2 or copy.end() == common.position


def test_a_standbys_space_is_estimated_between_its_reports():
    space = StandbySpace()
    assert space.free_bytes() is None
    space.note_report(1000)
    space.note_synced(300)
    space.note_report(1000)
    assert space.free_bytes() == 700
    for _ in range(60):
        space.tick(50)
    # It has reported no change, so it wrote over spare files.
    assert space.free_bytes() == 1000
