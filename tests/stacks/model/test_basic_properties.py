import datetime
import decimal
import random

import pytest

from parleymq.stacks.model.formats.amqp091 import basic_properties as basic
from parleymq.stacks.model.formats.amqp091.field_tables import FieldNames, FieldReader
from parleymq.stacks.model.formats.amqp10 import values as amqp

NAMES = ["", "a", "b", "ab", "é", "x" * 255]
VALUES = [
    *(None, True, 2**40, 1.5, "text", b"\xff", decimal.Decimal("1.5")),
    datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
    *(kind(7) for kind in (amqp.Byte, amqp.UByte, amqp.Short, amqp.UShort, amqp.Int, amqp.UInt)),
    *(amqp.Float(0.5), [], {}, [{"a": [1, None]}, "b"], {"a": {"b": 1}}),
]


@pytest.mark.parametrize("before", [b"\0\0", b"\x80\0\1t", b"\xc0\0\1t\1e"])
def test_picked_headers_are_those_of_the_whole_table(before):
    assert basic.pick_headers(before, FieldNames(NAMES)) == {}
    rng = random.Random(0)
    for _ in range(300):
        headers = {name: rng.choice(VALUES) for name in rng.sample(NAMES, 4)}
        properties, wanted = basic.with_headers(before, headers), rng.sample(NAMES, 2)
        table = basic.split_fields(properties)[basic.HEADERS]
        whole = FieldReader(table, 0, len(table)).table()
        expected = {name: whole[name] for name in wanted if name in whole}
        assert basic.pick_headers(properties, FieldNames(wanted)) == expected
