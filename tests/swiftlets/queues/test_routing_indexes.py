"""An index may spare tests, and must never change which queues get a message."""

import datetime
import decimal
import random
import uuid

import pytest

import parleymq
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange
from parleymq.swiftlets.queues.exchanges.equality_index import ANY_VALUE, EqualityIndex
from parleymq.swiftlets.queues.exchanges.exchange import Binding
from parleymq.swiftlets.queues.exchanges.header_values import comparable
from parleymq.swiftlets.queues.exchanges.headers import HeadersExchange
from parleymq.swiftlets.queues.exchanges.selector_index import SelectorIndex
from parleymq.swiftlets.selectors.compiler import SelectorCompiler
from testbed.processes import RouterProcess
from tests.support.selecting import message_with

MOMENT = datetime.datetime.fromtimestamp(2, datetime.UTC)
VALUES = ["x", b"x", "y", b"\xff", 0, 1, 2, 2000, 1.0, True, None, [1], {"a": 1}, MOMENT]
VALUES += [decimal.Decimal(1), uuid.UUID(int=1)]
LITERALS = ["'x'", "'y'", "0", "1", "1.0", "2000", f"'{uuid.UUID(int=1)}'"]


def table(chance):
    return {name: chance.choice(VALUES) for name in chance.sample("abc", chance.randint(0, 3))}


def headers_binding(number, arguments):
    return Binding(Bind(source="x", destination=f"q{number}", arguments=arguments), None, None)


def test_the_index_offers_exactly_what_holds_and_ends_empty():
    chance, index, filed = random.Random(1), EqualityIndex(), {}
    for _ in range(3000):
        item = chance.randrange(60)
        if filed.pop(item, None) is not None:
            index.remove(item)
        else:
            pairs = [(name, value) for name in "abc" for value in (0, 1, ANY_VALUE)]
            sizes = chance.choices(range(4), k=chance.randrange(3))
            filed[item] = [tuple(chance.choices(pairs, k=size)) for size in sizes]
            index.add(item, filed[item])
        values = {name: chance.randrange(3) for name in chance.sample("abcd", chance.randrange(5))}
        holding = {(name, each) for name, value in values.items() for each in (value, ANY_VALUE)}
        expected = {item for item, ways in filed.items() if any(set(w) <= holding for w in ways)}
        assert set(index.candidates(values)) == expected
    for item in filed:
        index.remove(item)
    assert not index.names


def test_a_headers_exchange_matches_as_each_binding_does_alone():
    chance, exchange, tests = random.Random(2), HeadersExchange(DeclareExchange(name="x")), {}
    for number in range(300):
        binding = headers_binding(
            number, table(chance) | {"x-match": chance.choice(["all", "any"])}
        )
        exchange.add(binding)
        tests[binding] = exchange._tests[binding.identity]
    for _ in range(300):
        message = message_with(table(chance))
        headers = {name: comparable(value) for name, value in exchange._headers(message).items()}
        expected = {binding for binding, test in tests.items() if test.passes(headers)}
        assert set(exchange.match("", message)) == expected


def selector_text(chance, depth):
    if depth:
        one, other = (
            selector_text(chance, depth - 1),
            selector_text(chance, chance.randrange(depth)),
        )
        return chance.choice([f"({one} AND {other})", f"({one} OR {other})", f"NOT {one}"])
    name, literal = chance.choice("abc"), chance.choice(LITERALS)
    header = chance.choice(["JMSType", "JMSCorrelationID", "JMSMessageID"])
    return chance.choice(
        [
            f"{name} = {literal}",
            f"{literal} = {name}",
            f"{name} <> {literal}",
            f"{name} = TRUE",
            f"{name} IN ('x', 'y')",
            f"{name} NOT IN (0, 1)",
            f"{name} IS NULL",
            f"{header} = 'x'",
            "JMSMessageID = 'ID:AMQP_NO_PREFIX:x'",
        ]
    )


def test_no_matching_selector_is_ruled_out():
    chance, compiler, index = random.Random(3), SelectorCompiler(), SelectorIndex()
    texts = {selector_text(chance, chance.randrange(4)) for _ in range(400)}
    selectors = {text: compiler.compile(text) for text in texts}
    for text, selector in selectors.items():
        index.add(text, selector)
    assert index.indexed > 100
    for _ in range(200):
        fields = {name: chance.choice("xy") for name in ("type", "correlation_id", "message_id")}
        message = message_with(table(chance), **fields)
        matching = {text for text, selector in selectors.items() if selector.matches(message)}
        assert matching <= set(index.candidates(message))


@pytest.mark.parametrize(
    "text",
    [
        "kind = 'order' AND shop = {0}",
        "shop IN ({0}, -1) AND amount > 5",
        "JMSCorrelationID = 'id{0}'",
        "shop{0} = 1",
    ],
)
def test_one_of_a_thousand_selectors_is_tested(text):
    compiler, index = SelectorCompiler(), SelectorIndex()
    for number in range(1000):
        index.add(number, compiler.compile(text.format(number)))
    message = message_with({"kind": "order", "shop": 7, "shop7": 1}, correlation_id="id7")
    assert list(index.candidates(message)) == [7]


def test_many_durable_subscribers_get_their_own_across_a_restart(tmp_path):
    def subscribe(session, shop):
        return session.consumer("topic:sales", durable=f"s{shop}", selector=f"shop = {shop}")

    def publish(session, body):
        for shop in (3, 5, 99, 3):
            session.send("topic:sales", body, properties={"shop": shop})

    with RouterProcess(tmp_path) as router:
        with parleymq.connect(router.url) as connection:
            for shop in range(20):
                subscribe(connection.session(), shop).close()
            publish(connection.session(), "before")
        router.crash_and_restart()
        with parleymq.connect(router.url) as connection:
            session = connection.session()
            everything = session.consumer("topic:sales")
            publish(session, "after")
            three = subscribe(session, 3)
            assert [three.receive(30).body for _ in range(4)] == ["before"] * 2 + ["after"] * 2
            assert [everything.receive(30).properties["shop"] for _ in range(4)] == [3, 5, 99, 3]
            assert subscribe(session, 4).receive(0) is None
