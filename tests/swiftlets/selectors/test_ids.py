"""An id is selected as it was sent, and as the AMQP JMS mapping spells it."""

import uuid

import pytest

from parleymq.stacks.model.formats.conversion import convert
from parleymq.stacks.model.message import AMQP091, AMQP10, NATIVE
from parleymq.swiftlets.selectors.compiler import SelectorCompiler
from tests.support.selecting import message_with, truth

UUID = uuid.UUID(int=0xAB)


def holds(condition, id, format=AMQP10):
    message = convert(message_with({}, message_id=id, correlation_id=id), AMQP10)
    return truth(SelectorCompiler(), condition, convert(message, format))


@pytest.mark.parametrize("format", [NATIVE, AMQP091, AMQP10])
@pytest.mark.parametrize(
    ("id", "message_id", "correlation_id"),
    [
        (UUID, f"ID:AMQP_UUID:{UUID}", None),
        (2**64 - 1, f"ID:AMQP_ULONG:{2**64 - 1}", None),
        (b"\x00\xff", "ID:AMQP_BINARY:00FF", None),
        ("ID:1", "ID:1", None),
        ("ID:AMQP_ULONG:7", "ID:AMQP_STRING:ID:AMQP_ULONG:7", None),
        ("plain", "ID:AMQP_NO_PREFIX:plain", "plain"),
    ],
)
def test_an_id_is_selected_as_jms_spells_it(id, message_id, correlation_id, format):
    spellings = {"JMSMessageID": message_id, "JMSCorrelationID": correlation_id or message_id}
    for name, text in spellings.items():
        for test in (f"= '{text}'", f"IN ('x', '{text}')", f"LIKE '{text[:-1]}_'", "<> 'x'"):
            assert holds(f"{name} {test}", id, format) is True, test
        for test in (f"<> '{text}'", f"NOT IN ('{text}')", f"NOT LIKE '{text}'", "= 'x'"):
            assert holds(f"{name} {test}", id, format) is False, test


@pytest.mark.parametrize(
    ("id", "test", "expected"),
    [
        (UUID, f"= '{UUID}'", True),
        (UUID, f"<> '{UUID}'", False),
        (7, "= 7", True),
        (7, "<> 7", False),
        (7, "BETWEEN 1 AND 9", True),
        (7, "= '7'", False),
        ("plain", "= 'plain'", True),
        ("plain", "LIKE 'pl%'", True),
        ("plain", "LIKE '%E%'", False),
        ("plain", "NOT LIKE '%:%'", True),
        (None, "<> 'x'", None),
    ],
)
def test_an_id_is_selected_as_it_was_sent(id, test, expected):
    assert holds(f"JMSMessageID {test}", id) is expected
