import tracemalloc
import uuid

import msgpack
import pytest

from parleymq.negotiation import MAGIC, Hello, HelloError
from parleymq.negotiation.unpacking import MAX_ITEMS, unpack_untrusted
from parleymq.stacks.kit.codec import Codec
from parleymq.stacks.kit.fields import unpack
from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.errors import ProtocolError
from testbed.stacks import REGISTRY

BOASTS = (b"\xdc" + (16_000).to_bytes(2)) * 1000 + bytes(13_000)
"""Each of a thousand nested arrays claims as many items as there are bytes."""


@pytest.fixture
def memory():
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


def test_no_room_is_made_for_items_that_are_only_claimed(memory):
    with pytest.raises(HelloError, match="cut short"):
        Hello.decode(MAGIC + len(BOASTS).to_bytes(4) + BOASTS)
    with pytest.raises(ProtocolError, match="cut short"):
        unpack(BOASTS)
    assert memory()[1] < 2**20


def test_a_frame_has_a_limited_number_of_items():
    assert unpack(msgpack.packb([[0] * 1000] * 2)) == [[0] * 1000] * 2
    with pytest.raises(ProtocolError, match=f"more than {MAX_ITEMS} items"):
        unpack(msgpack.packb([[[0] * 128] * 128] * 64))


def test_keys_that_were_chosen_to_collide_are_refused():
    def unpack_keys(step):
        keys = {msgpack.ExtType(2, (n * step).to_bytes(16)): 0 for n in range(100)}
        return unpack_untrusted(msgpack.packb(keys), ext_hook=lambda _, data: uuid.UUID(bytes=data))

    assert len(unpack_keys(1)) == 100
    with pytest.raises(ValueError, match="alike"):
        unpack_keys(2**61 - 1)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "cut short"),
        (b"\xc1", "not msgpack"),
        (b"\1\1", "left over"),
        (b"\x91" * 2000, "nests too deeply"),
        (b"\x81\x80\0", "unhashable"),
        (b"\x81" + b"\x91" * 1020 + b"\0\0", "nests too deeply"),
        (b"\xa1\xff", "utf-8"),
    ],
)
def test_each_fault_is_named(data, words):
    with pytest.raises(ValueError, match=words):
        unpack_untrusted(data)


def test_a_connection_does_not_keep_the_buffer_of_its_largest_frame(memory):
    codec = Codec(REGISTRY.stacks("smqp")[0].table)
    codec.encode(Outbox(), "response", {"data": bytes(8 * 2**20)})
    assert memory()[0] < 2**20


def test_a_tuple_comes_back_as_a_key_but_not_to_a_router():
    packed = msgpack.packb({(1, (2,)): [3]})
    assert unpack_untrusted(packed) == {(1, (2,)): [3]}
    with pytest.raises(ValueError, match="unhashable"):
        unpack_untrusted(packed, MAX_ITEMS)
