import random

from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange
from parleymq.swiftlets.queues.exchanges.exchange import Binding
from parleymq.swiftlets.queues.exchanges.topic import TopicExchange


def binding_of(pattern):
    return Binding(Bind(source="x", destination="q", key=pattern), None, None)


def matched(exchange, key):
    return sorted(found.key for found in exchange.match(key, Message(NATIVE, b"", b"", NOWHERE)))


def by_definition(pattern, key):
    if not pattern:
        return not key
    if pattern[0] == "#":
        return any(by_definition(pattern[1:], key[skip:]) for skip in range(len(key) + 1))
    return bool(key) and pattern[0] in ("*", key[0]) and by_definition(pattern[1:], key[1:])


def test_it_matches_by_the_definition_while_bindings_come_and_go():
    chance, exchange, bound = random.Random(1), TopicExchange(DeclareExchange(name="x")), {}
    for _ in range(1000):
        pattern = tuple(chance.choices("ab*#", k=chance.randint(0, 4)))
        if pattern in bound:
            exchange.remove(bound.pop(pattern))
        else:
            bound[pattern] = binding_of(".".join(pattern))
            exchange.add(bound[pattern])
        key = chance.choices("abc*#", k=chance.randint(0, 5))
        expected = sorted(".".join(words) for words in bound if by_definition(words, key))
        assert matched(exchange, ".".join(key)) == expected


def test_many_wildcards_do_not_backtrack():
    exchange = TopicExchange(DeclareExchange(name="x"))
    exchange.add(binding_of("#.a." * 60 + "b"))
    assert matched(exchange, "a." * 120 + "c") == []


def test_no_wildcard_matches_a_temporary_topic():
    exchange = TopicExchange(DeclareExchange(name="x"))
    for pattern in ("#", "amq.temporary.*", "amq.temporary.1"):
        exchange.add(binding_of(pattern))
    assert matched(exchange, "amq.temporary.1") == ["amq.temporary.1"]
