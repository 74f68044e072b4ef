"""A target for native frames so large that their last body is gathered apart."""

import functools
import itertools

from parleymq.stacks.kit.framed import FramedEndpoint
from tests.fuzz import seeds
from tests.fuzz.bystanders import CLIENT_STACKS
from tests.fuzz.edits import Script, chosen
from tests.fuzz.rig import QuietWire
from tests.fuzz.speakers import native_frame
from tests.fuzz.target import scripted


class _Listener(FramedEndpoint):
    def __init__(self, stack):
        super().__init__(QuietWire(), stack, False)
        self.max_frame_bytes = 2**20
        self.heard = []

    def handle(self, frame):
        contents = [(each.properties, each.body, each.priority) for each in frame.messages]
        self.heard.append((frame.name, repr(frame.fields), contents))


def _heard(stack, stream, cuts):
    listener = _Listener(stack)
    for start, end in itertools.pairwise([0, *sorted(cuts), len(stream)]):
        listener.feed(stream[start:end])
    return listener.heard


@scripted(len(CLIENT_STACKS))
def large_frames(data):
    """Wherever the reads cut them, the same frames are heard."""
    stack, small = chosen(CLIENT_STACKS[::-1], data), seeds.native_message()
    large = small | {"body": bytes(range(256)) * 400}
    steps = [
        ["send", {"producer": 1}, batch] for batch in ([large], [small, large], [large, small])
    ]
    script = Script([*steps, ["heartbeat", {}]], data)
    # Only near its start does a changed byte of so large a frame mean anything.
    script.reach_bytes = 700
    frames = list(script.encoded(functools.partial(native_frame, stack)))
    starts = list(itertools.accumulate(map(len, frames), initial=0))
    cuts = [start + step for start in starts for step in (*data[1::3], 900, 65_536)]
    stream = b"".join(frames)
    assert _heard(stack, stream, cuts) == _heard(stack, stream, [])
