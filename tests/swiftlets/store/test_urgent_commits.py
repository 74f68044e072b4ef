"""An urgent commit, such as the note that a queue has begun to deliver, precedes any output."""

import pytest

from parleymq.swiftlets.kernel.turn import OUTPUT, CallbackTask
from tests.support.store_rig import StoreRig


@pytest.mark.parametrize("job", ["writing", "sealing"])
def test_output_waits_for_an_urgent_commit_while_the_log_takes_none(job):
    rig, unwritten_at_output = StoreRig(), []
    with rig.one_turn():
        rig.add(bytes(rig.settings.segment_bytes), 1)
    while not getattr(rig.store.log, job):
        assert rig.clock.step()
    with rig.one_turn():
        rig.store.put("delivered", "1", 1)
        rig.store.commit.urgent = True
        output = CallbackTask(lambda: unwritten_at_output.append(dict(rig.store.commit.values)))
        rig.turn.schedule(output, OUTPUT)
    rig.settle()
    assert unwritten_at_output == [{}]


def test_a_segment_is_sealed_though_every_write_comes_during_a_sync():
    rig = StoreRig()
    for _ in range(100):
        with rig.one_turn():
            rig.add(bytes(1000), 1)
            rig.store.after_sync(lambda: None)
            rig.store.commit.urgent = True
        rig.clock.step()
    assert max(segment.size for segment in rig.store.log.segments) < 2 * rig.settings.segment_bytes
