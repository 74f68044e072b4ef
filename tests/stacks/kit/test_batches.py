import pytest

from parleymq.stacks.kit.codec import Codec
from parleymq.stacks.kit.message_codec import MAX_FRAME_MESSAGES
from parleymq.stacks.model.errors import LimitExceeded
from testbed.stacks import REGISTRY
from tests.fuzz.speakers import native_frame


def test_a_frame_has_a_limited_number_of_messages():
    stack = REGISTRY.stacks("smqp")[-1]
    frame = native_frame(stack, "send", {}, [{"properties": b"", "body": b""}])
    frame += bytes(12) * MAX_FRAME_MESSAGES
    with pytest.raises(LimitExceeded, match=str(MAX_FRAME_MESSAGES)):
        Codec(stack.table).decode(frame, 4, len(frame), 0)
