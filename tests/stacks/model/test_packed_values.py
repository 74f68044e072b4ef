import datetime
import tracemalloc
import uuid

import pytest

from parleymq.negotiation.unpacking import MAX_ITEMS
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.native.format import check_properties
from parleymq.stacks.model.values import pack_value, unpack_value


def test_long_lists_and_keys_that_are_not_text_come_back():
    value = {1: list(range(1000)), uuid.UUID(int=7): {None: 2**70}}
    assert unpack_value(pack_value(value)) == value


def test_keys_that_were_chosen_to_collide_are_refused():
    with pytest.raises(ValueError, match="alike"):
        unpack_value(pack_value({n * (2**61 - 1): 0 for n in range(100)}))


def test_no_room_is_made_for_items_that_are_only_claimed():
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="cut short"):
            unpack_value(b"\xdc\x3e\x80" * 1000 + bytes(13_000))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_properties_have_a_limited_number_of_items():
    with pytest.raises(PreconditionFailed, match=str(MAX_ITEMS)):
        check_properties(pack_value({"properties": {"a": [[0] * 1024] * 1024}}))


def test_a_subclass_of_datetime_is_carried():
    class Moment(datetime.datetime):
        pass

    moment = Moment(2020, 1, 2, tzinfo=datetime.UTC)
    assert unpack_value(pack_value(moment)) == moment
