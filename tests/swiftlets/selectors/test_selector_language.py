import datetime
import decimal
import math
import subprocess
import sys
import uuid

import pytest

from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed
from parleymq.stacks.model.formats.conversion import convert, knows_format
from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from parleymq.swiftlets.selectors.builder import MAX_DEPTH
from parleymq.swiftlets.selectors.compiler import MAX_CHARACTERS, SelectorCompiler
from parleymq.swiftlets.selectors.context import EvaluationContext
from tests.support.selecting import message_with, truth

VALUES = {
    "s": "it's",
    "n": 7,
    "x": 2.5,
    "yes": True,
    "no": False,
    "nan": math.nan,
    "none": None,
    "list": [1],
    "x-tag": "a",
    "größe$": 1,
    "android": 1,
    "price": decimal.Decimal("1.50"),
    "id": uuid.UUID(int=1),
    "at": datetime.datetime.fromtimestamp(2, datetime.UTC),
    "huge": 10**400,
}
TRUE = r"""
    s = 'it''s' ; s <> 'IT''S' ; n = 7.0 ; x < n ; yes ; NOT no ; yes = TRUE ; no <> tRuE
    n = 0x7 ; n = 07 ; n = 7L ; n = 0b111 ; 010 = 8 ; 1_000 = 1e3 ; x = 25E-1 ; .5f = 0.5d ; 7. = n
    0xE+1 = 15 ; -9223372036854775808 < 0 ; 09.5 = 9.5
    1 + 2 * 3 = n ; (1 + 2) * 3 = 9 ; 8 - 4 - 2 = 2 ; n / 2 = 3 ; -n / 2 = -3 ; n / 2.0 = 3.5
    - -n = +n ; x / 0 > 1e308 ; 9223372036854775807 * 4 > 0 ; huge * huge > 1e308 ; nan <> nan
    n BETWEEN 7 AND 7 ; n NOT BETWEEN 8 AND 9 ; n between 1 and 9 and yes
    s IN ('a', 'it''s') ; s NOT IN ('a') ; n IN (-1, 7) ; yes NOT IN (1) ; list NOT IN ('a')
    s LIKE 'it_s' ; s LIKE '%' ; s NOT LIKE 'IT%' ; '5%' LIKE '5\%' ESCAPE '\' ; '' LIKE ''
    'a!' LIKE 'a!!' ESCAPE '!' ; 'a.*[' LIKE 'a.*['
    gone IS NULL ; none IS NULL ; list IS NOT NULL ; N IS NULL
    gone = 1 OR yes ; NOT (gone = 1 AND no) ; yes OR no AND no ; NOT no AND yes ; (n > 1) = yes
    "x-tag" = 'a' ; 'a' = ("x-tag") ; größe$ = android ; "and" IS NULL
    price = 1.5 ; id LIKE '0000%1' ; at = 2000
"""
FALSE = """
    s = 7 ; s <> 7 ; n = '7' ; n <> '7' ; yes = 1 ; yes <> 1 ; s > s ; s >= s ; yes >= no
    list = list ; nan = nan ; nan < 1 ; n LIKE '7' ; n IN ('7') ; s NOT BETWEEN 1 AND 2
    gone = 1 AND no ; n BETWEEN gone AND 1 ; 'ab' LIKE 'ab_' ; 'aba' LIKE 'ab%ba' ; FALSE
"""
UNKNOWN = """
    gone ; n ; gone = gone ; gone <> 1 ; gone + 1 = 1 ; s + 1 = 1 ; yes + 1 = 2 ; n / 0 = 1
    gone IN ('a') ; gone NOT IN ('a') ; gone LIKE '%' ; gone NOT LIKE 'a' ; n BETWEEN 1 AND gone
    gone = 1 AND yes ; gone = 1 OR no
"""


def cases(table, expected):
    return [
        (text.strip(), expected) for row in table.strip().split("\n") for text in row.split(";")
    ]


@pytest.mark.parametrize(
    ("text", "expected"), cases(TRUE, True) + cases(FALSE, False) + cases(UNKNOWN, None)
)
def test_truth(text, expected):
    assert truth(SelectorCompiler(), text, message_with(VALUES)) is expected


@pytest.mark.parametrize("text", [" ", "\ufeffn\u00a0=\t7\r\n"])
def test_blank_selectors_and_pasted_white_space(text):
    assert SelectorCompiler().compile(text).matches(message_with(VALUES))


@pytest.mark.parametrize(
    ("text", "position", "words"),
    [
        ("region = ", 10, "expected a name or a value"),
        ("a == 1", 4, "expected a name or a value"),
        ("a = 1 b", 7, "expected an operator or the end"),
        ("(a = 1", 7, "expected an operator or )"),
        ("a = 'eu", 5, "never closed"),
        ('a = "eu"', 5, "single quotes"),
        ("a != 1", 3, "write <>"),
        ("a.b = 1", 2, "double quotes"),
        ("a = 1 ; b", 7, "no meaning"),
        ("a = NULL", 5, "IS NULL"),
        ("and = 1", 1, "expected a name"),
        ("a IS 3", 6, "expected NULL"),
        ("a NOT 3", 7, "BETWEEN, IN or LIKE"),
        ("a BETWEEN 1 OR 2", 13, "expected AND"),
        ("a IN 'x'", 6, "expected ("),
        ("a IN ('x' 'y')", 11, "expected , or )"),
        ("a IN (b)", 7, "IN takes"),
        ("a LIKE b", 8, "text in single quotes"),
        ("a LIKE 'x' ESCAPE 'ab'", 19, "exactly one"),
        ("a LIKE 'x!' ESCAPE '!'", 8, "ends in its escape"),
        ("a + 1", 1, "expected a condition, not a number"),
        ("a AND 'x'", 7, "expected a condition, not text"),
        ("a > 'x'", 5, "only = and <>"),
        ("a + TRUE = 1", 5, "expected a number"),
        ("JMSDeliveryMode = 2", 19, "expected text"),
        ("a = 12abc", 5, "not a number"),
        ("a = 09", 5, "octal"),
        ("a = 99999999999999999999", 5, "64 bits"),
        ("a = 1e999", 5, "double"),
        ("a = " + "1" * 9000, 5, "too long"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_shown_with_its_position(text, position, words):
    with pytest.raises(PreconditionFailed) as caught:
        SelectorCompiler().compile(text)
    assert f"position {position} " in str(caught.value)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "NOT " * 4000 + "a",
        "-" * 9000 + "a > 0",
        "a+" * 4000 + "a > 0",
        "(a OR " * 2000 + "a" + ")" * 2000,
    ],
    ids=["not", "minus", "sum", "or"],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(PreconditionFailed, match=f"limit of {MAX_DEPTH}"):
        SelectorCompiler().compile(text)


def test_long_flat_selectors_work_up_to_the_limit():
    compiler, message = SelectorCompiler(), message_with({"n": 999})
    assert compiler.compile(" OR ".join(f"n = {n}" for n in range(1000))).matches(message)
    assert compiler.compile("(" * 8000 + "n > 0" + ")" * 8000).matches(message)
    with pytest.raises(LimitExceeded, match=str(MAX_CHARACTERS)):
        compiler.compile("n > 0".ljust(MAX_CHARACTERS + 1))


@pytest.mark.parametrize("format", [f for f in range(256) if knows_format(f)])
def test_properties_and_headers_of_every_format(format):
    message = message_with(
        {"region": "eu", "JMSXGroupID": "g"}
        | {name: VALUES[name] for name in ("n", "x", "yes", "at", "price", "x-tag")},
        message_id="ID:1",
        correlation_id="c",
        type="order",
        reply_to="answers",
        app_id="shop",
        user_id="ann",
        timestamp_ms=5000,
    )
    message.durable, message.priority, message.deliveries, message.expires_at_ms = True, 7, 2, 9
    text = """region = 'eu' AND n > 3 AND x < 3 AND yes AND JMSMessageID = 'ID:1'
        AND JMSCorrelationID = 'c' AND JMSType = 'order' AND JMSReplyTo = 'answers'
        AND JMSXAppID = 'shop' AND JMSXUserID = 'ann' AND JMSTimestamp = 5000 AND JMSPriority = 7
        AND JMSDeliveryMode = 'PERSISTENT' AND JMSXDeliveryCount = 3 AND JMSRedelivered
        AND JMSExpiration = 9 AND JMSXGroupID = 'g' AND at = 2000 AND price = 1.5
        AND "x-tag" = 'a' AND JMSXGroupSeq IS NULL"""
    for condition in text.split("AND"):
        assert truth(SelectorCompiler(), condition, convert(message, format)), condition


def test_headers_of_a_bare_message():
    message = Message(NATIVE, b"", b"", NOWHERE)
    message.arrived_at_ms = 77
    text = """JMSPriority = 4 AND JMSDeliveryMode = 'NON_PERSISTENT' AND JMSTimestamp = 77
        AND JMSXDeliveryCount = 1 AND NOT JMSRedelivered AND JMSType IS NULL"""
    assert truth(SelectorCompiler(), text, message)


def test_a_verdict_on_headers_is_not_reused_for_the_same_properties():
    selector = SelectorCompiler().compile("n = 1 AND JMSPriority > 5")
    low, high = message_with({"n": 1}), message_with({"n": 1})
    high.priority = 9
    assert [selector.matches(m) for m in (low, high, low)] == [False, True, False]


def test_equal_property_bytes_are_decoded_once():
    subject, views = EvaluationContext(), []
    for n in (1, 2, 1, 2):
        subject.describe(message_with({"n": n}))
        views.append(subject.view)
    assert views[0] is views[2]
    assert views[1] is views[3]
    assert [view.properties for view in views[:2]] == [{"n": 1}, {"n": 2}]


def test_unreadable_properties_count_as_absent(caplog):
    assert SelectorCompiler().compile("n IS NULL").matches(Message(NATIVE, b"\xc1", b"", NOWHERE))
    assert "no properties" in caplog.text


@pytest.mark.parametrize(
    "pattern", ["%a" * 2000 + "%b%", "%" + "a_" * 2000 + "b%", "%_" * 2000 + "b%"], ids=range(3)
)
def test_patterns_that_make_a_backtracker_stall_get_the_right_answer(pattern):
    selector = SelectorCompiler().compile(f"s LIKE '{pattern}'")
    assert not selector.matches(message_with({"s": "a" * 1_000_000}))
    assert selector.matches(message_with({"s": "a" * 1_000_000 + "b"}))


@pytest.mark.parametrize("operator", ["LIKE", "NOT LIKE"])
def test_like_gives_up_past_its_limit_and_selects_nothing(operator, caplog):
    selector = SelectorCompiler().compile(f"s {operator} '%{'a_' * 1000}_a%'")
    assert not selector.matches(message_with({"s": "ab" * 500_000}))
    assert "LIKE gave up" in caplog.text
    assert selector.cost > 1000


def test_a_router_starts_without_lark():
    program = "import parleymq, sys; parleymq.Router().start().stop(); print('lark' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
