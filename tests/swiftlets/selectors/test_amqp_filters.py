"""AMQP 1.0's SQL filters and property filters."""

import uuid

import pytest
from proton import Message, symbol

from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed
from parleymq.stacks.model.formats.amqp10.payload import parse_message
from parleymq.stacks.model.message import NOWHERE
from parleymq.stacks.model.stream_options import StreamOptions
from parleymq.swiftlets.selectors.amqp_filters import compile_filters

SENT = Message(
    id=uuid.UUID(int=1),
    user_id=b"ann",
    subject="order_1%",
    content_type="text/plain",
    creation_time=5,
    annotations={symbol("x-a"): 1},
    properties={"n": 7, "f": 0.5, "c": "red", "yes": True, "a-b]": 1, "amp": "&x", "null": None},
)


def matches(**filters):
    selector = compile_filters(StreamOptions(**filters), lambda: 6000)
    return selector.matches(parse_message(bytes(SENT.encode()), NOWHERE, 0))


@pytest.mark.parametrize(
    "text",
    [
        *("n / 2 = 3.5", "n % 4 = 3 AND -n % 4 = -3", "f * 2 = 1", "n + 1 > 7.0E0", "n = 07"),
        *("c > 'r' AND c <= 'red'", 'c = "red"', "c != 1", "NOT (c > 1)", "c = 0x726564"),
        *("yes", "yes <> 1", "(n = 7) = TRUE", "n IN (1, 3 + 4)", "c NOT IN ('a')"),
        *("h.priority = 4", "p.user_id = 'ann'", "properties.content_type LIKE 'text/%'"),
        *(f"p.message_id = 0x{1:032x}", "p.creation_time = UTC() - 1000", "p.to IS NULL"),
        *("p.subject LIKE '%1!%' ESCAPE '!'", "a.n IS NOT NULL", "[a-b]]] = 1", "[x-a] IS NULL"),
        "missing = 1 OR TRUE",
    ],
)
def test_true_conditions(text):
    assert matches(sql=(text,))
    assert not matches(sql=(f"NOT ({text})",))


@pytest.mark.parametrize(
    "text", ["missing = 1", "n / 0 = 1", "f % 2 = 0", "n LIKE 'a'", "c + 1 = 2", "no IN (1)", "n"]
)
def test_unknown_conditions(text):
    assert not matches(sql=(text,))
    assert not matches(sql=(f"NOT ({text})",))


@pytest.mark.parametrize(
    ("text", "position"),
    [("n = 1 and TRUE", 7), ("n =", 4), ("", 1), ("h.ttl = 1", 1), ("n ? 1", 3), ("1 = p.x", 5)],
)
def test_an_error_says_where_it_is(text, position):
    with pytest.raises(PreconditionFailed, match=f"SQL filter is wrong at position {position} "):
        matches(sql=(text,))


def test_limits():
    assert matches(sql=("NOT " * 198 + "TRUE",))
    for filters in (
        {"sql": ("NOT " * 200 + "TRUE",)},
        {"sql": (f"c = '{'x' * 4096}'",)},
        {"application_properties": (("n", 7),) * 17},
    ):
        with pytest.raises(LimitExceeded):
            matches(**filters)


@pytest.mark.parametrize(
    ("name", "reference", "expected"),
    [
        *(("subject", "&p:order_", True), ("subject", "&p:orde__", False)),
        *(("subject", "&s:1%", True), ("subject", "&s:r%", False), ("user-id", b"ann", True)),
        *(("message-id", uuid.UUID(int=1), True), ("to", None, True), ("to", "x", False)),
    ],
)
def test_a_properties_filter(name, reference, expected):
    assert matches(properties=((name, reference),)) == expected


def test_an_application_properties_filter():
    assert matches(application_properties=(("n", 7.0), ("amp", "&&x"), ("c", None)))
    assert matches(application_properties=(("null", None),))
    for wrong in (("yes", 1), ("n", "7"), ("missing", None)):
        assert not matches(application_properties=(("n", 7), wrong))
    with pytest.raises(PreconditionFailed, match="must begin with"):
        matches(application_properties=(("amp", "&x"),))
    with pytest.raises(PreconditionFailed, match="unknown field 'colour'"):
        matches(properties=(("colour", "red"),))
