import random

import pytest

from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from parleymq.swiftlets.queues.storage.buffer import MessageBuffer


@pytest.mark.parametrize("seed", range(6))
def test_messages_leave_by_id_however_they_came(seed):
    chance, buffer, model = random.Random(seed), MessageBuffer(), []
    ids = chance.sample(range(20_000), 20_000)
    for _ in range(60):
        for _ in range(chance.choice([1, 2, 300])):
            message = Message(NATIVE, b"", b"", NOWHERE)
            message.id = ids.pop()
            buffer.insert(message)
            model.append(message.id)
        assert buffer.count() == len(model)
        model.sort()
        for _ in range(min(len(model), chance.choice([0, 1, 100]))):
            assert buffer.first().id == model.pop(0)
            buffer.pop()
    assert [message.id for message in buffer.all()] == model
