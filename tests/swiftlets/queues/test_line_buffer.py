import random

import pytest

from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from parleymq.swiftlets.queues.storage.buffer import Line


@pytest.mark.parametrize("seed", range(6))
def test_messages_leave_by_id_however_they_came(seed):
    chance, line, model = random.Random(seed), Line(), []
    ids = chance.sample(range(20_000), 20_000)
    for _ in range(60):
        for _ in range(chance.choice([1, 2, 300])):
            message = Message(NATIVE, b"", b"", NOWHERE)
            message.id = ids.pop()
            line.insert(message)
            model.append(message.id)
        assert line.count() == len(model)
        model.sort()
        for _ in range(min(len(model), chance.choice([0, 1, 100]))):
            assert line.first().id == model.pop(0)
            line.pop()
    assert [message.id for message in line.all()] == model
