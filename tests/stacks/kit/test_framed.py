import random

import pytest

from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from parleymq.stacks.model.ports.wire import Wire
from testbed.stacks import CLIENT_STACKS


class Loop(Wire):
    def now_ms(self):
        return 0

    def wrote(self):
        pass


class Keeper(FramedEndpoint):
    def __init__(self, stack):
        super().__init__(Loop("test", True), stack, False)
        self.max_frame_bytes = 1 << 30
        self.messages = []

    def handle(self, frame):
        self.messages += [(message.properties, message.body) for message in frame.messages]


@pytest.mark.parametrize("stack", CLIENT_STACKS, ids=lambda stack: stack.name)
def test_large_messages_arrive_whole_however_the_reads_and_pauses_fall(stack):
    dice = random.Random(stack.version)
    for _ in range(30):
        sender, receiver, sent = Keeper(stack), Keeper(stack), []
        batch = sender.codec.batch("send")
        for last in [False] * 7 + [True]:
            size = dice.choice([0, 10, 3000, 100_000, 140_000, 1_100_000])
            sent.append((dice.randbytes(dice.randrange(40)), dice.randbytes(size)))
            batch.add(Message(NATIVE, *sent[-1], NOWHERE), 0)
            if last or batch.full():
                sender.send("send", {}, batch)
        data, at = b"".join(sender.wire.out.take()), 0
        while at < len(data):
            size = dice.choice([1, 7, 50, 5000, 256_000, 2_000_000])
            receiver.suspended = dice.random() < 0.2
            receiver.feed(data[at : at + size])
            if receiver.suspended:
                receiver.resume()
            at += size
        assert receiver.messages == sent
