"""Other clients of a fuzzed router. None may be harmed, and each takes whatever has arrived."""

import contextlib
import functools

from tests.fuzz import seeds, seeds_10, speakers
from tests.fuzz.rig import REGISTRY
from tests.fuzz.speakers import frame_091

CLIENT_STACKS = REGISTRY.stacks("smqp")


@contextlib.asynccontextmanager
async def bystanders(rig):
    """Afterwards, what is in `q` goes out in every format, is dead-lettered, and goes out again."""
    dying = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    keeper = await speakers.speak_091(
        rig,
        ["queue.declare", {"queue": "q", "durable": True, "arguments": dying}],
        ["queue.declare", {"queue": "dead", "durable": True}],
    )
    assert not keeper.connection.closed
    yield
    await rig.settle(600)
    for line in rig.lines[1:]:
        line.leave()
    for queue in ("q", "dead"):
        readers = [
            functools.partial(
                speakers.speak_10, rig, seeds_10.attach(0, True, queue), seeds_10.credit(0)
            )
        ]
        for stack, fields in (
            (CLIENT_STACKS[1], {}),
            (CLIENT_STACKS[-1], {"selector": seeds.SELECTOR}),
        ):
            steps = [seeds.NATIVE_SENDING[0], *seeds.consumer(1, queue, **fields)]
            readers.append(functools.partial(speakers.speak_native, rig, stack, *steps))
        for read in readers:
            line = await read()
            assert not line.connection.closed, f"a reader was cut off: {line.heard[-200:]}"
            line.leave()
        await keeper.say(
            frame_091("basic.consume", {"queue": queue}),
            frame_091("basic.nack", {"tag": 0, "multiple": True}),
        )
        assert not keeper.connection.closed, f"a reader was cut off: {keeper.heard[-200:]}"
