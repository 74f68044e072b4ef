import struct

import cramjam
import pytest

from parleymq.stacks.model.errors import LimitExceeded, ProtocolError
from parleymq.stacks.model.formats.sub_entries import COMPRESSIONS, unpack_sub_entry

MESSAGES = [b"one", b"", b"three" * 1000]
PLAIN = b"".join(len(each).to_bytes(4) + each for each in MESSAGES)


def batch(compression, count=3, plain_bytes=None):
    data = PLAIN if compression == "none" else bytes(getattr(cramjam, compression).compress(PLAIN))
    kind = 0x80 | COMPRESSIONS.index(compression) << 4
    return struct.pack(">BHII", kind, count, plain_bytes or len(PLAIN), len(data)) + data


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_batch_gives_its_messages(compression):
    assert unpack_sub_entry(b"before" + batch(compression) + b"after", 6, len(PLAIN)) == MESSAGES


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_batch_over_the_limit_is_refused(compression):
    with pytest.raises(LimitExceeded, match="over the limit of 100"):
        unpack_sub_entry(batch(compression), 0, 100)


@pytest.mark.parametrize("compression", COMPRESSIONS[1:])
def test_no_more_is_decompressed_than_was_declared(compression):
    with pytest.raises(ProtocolError, match=f"not valid {compression}"):
        unpack_sub_entry(batch(compression, plain_bytes=50), 0, 100)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("count", [0, 2, 4, 65535])
def test_a_wrong_count_is_refused(compression, count):
    with pytest.raises(ProtocolError, match="claims"):
        unpack_sub_entry(batch(compression, count), 0, 1 << 20)


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("size", [5, 11, 20])
def test_a_batch_that_is_cut_short_is_refused(compression, size):
    with pytest.raises(ProtocolError):
        unpack_sub_entry(batch(compression)[:size], 0, 1 << 20)
