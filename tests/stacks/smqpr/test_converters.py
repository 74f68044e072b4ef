import attrs
import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parleymq.negotiation import ConversionError
from parleymq.stacks.model.message import NATIVE, NOWHERE, Message
from parleymq.stacks.model.notice import notice_for
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange
from parleymq.stacks.model.route import MAX_COST, Route
from parleymq.swiftlets.queues.exchanges.exchange import Binding
from parleymq.swiftlets.queues.exchanges.topic import TopicExchange
from testbed.stacks import REGISTRY

QUICK = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def converters(family):
    return [REGISTRY.converter(family, stack.version) for stack in REGISTRY.stacks(family)]


def keys(words):
    return st.lists(st.sampled_from(words), max_size=4).map(".".join)


NAMES = st.text("abé0_.-", min_size=1, max_size=64)
ROUTES = st.builds(
    Route,
    st.lists(NAMES, min_size=1, max_size=6, unique=True).map(tuple),
    st.integers(0, 2**60),
    st.none() | st.integers(0, MAX_COST),
    st.integers(0, 2**31),
    st.dictionaries(NAMES, st.text(max_size=9), max_size=3).map(lambda d: tuple(sorted(d.items()))),
    st.booleans(),
)
NOTICES = st.builds(
    notice_for,
    st.text(max_size=5),
    keys(["a", "b", "", "*", "#"]) | st.sampled_from(["x" * 253, "x" * 254, "é" * 127]),
    st.booleans(),
    st.text(max_size=9),
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | st.sampled_from(["a", "", "\n", b"a"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["path", "identity", "vhost", "root", "durable"]), inner)
    ),
    max_leaves=8,
)


def through(converter, value):
    return converter.decode(msgpack.unpackb(msgpack.packb(converter.encode(value))))


def matches(pattern, key):
    exchange = TopicExchange(DeclareExchange(name="topics"))
    exchange.add(Binding(Bind(source="topics", destination="queue", key=pattern), None, None))
    return bool(exchange.match(key, Message(NATIVE, b"", b"", NOWHERE)))


@pytest.mark.parametrize(("family", "values"), [("route", ROUTES), ("notice", NOTICES)])
@QUICK
@given(data=st.data())
def test_any_chain_of_versions_keeps_what_is_not_droppable(family, values, data):
    original = converted = data.draw(values)
    dropped = set()
    for converter in data.draw(st.lists(st.sampled_from(converters(family)), max_size=3)):
        converted = through(converter, converted)
        dropped |= converter.droppable
    for field in attrs.fields_dict(type(original)):
        before, after = getattr(original, field), getattr(converted, field)
        assert field in dropped or before == after


@QUICK
@given(NOTICES, st.lists(keys(["a", "b", ""]), min_size=10, max_size=10))
def test_a_converted_notice_matches_at_least_what_the_original_did(notice, published):
    for converter in converters("notice"):
        converted = through(converter, notice)
        assert converted.selector in ("", notice.selector)
        for key in (*published, notice.pattern):
            assert matches(converted.pattern, key) or not matches(notice.pattern, key)


@QUICK
@given(ROUTES)
def test_a_lost_cost_is_the_hop_count(route):
    for converter in converters("route"):
        expected = len(route.path) - 1 if "cost" in converter.droppable else route.weight
        assert through(converter, route).weight == expected


@QUICK
@given(ANYTHING)
def test_any_value_is_refused_or_can_be_passed_on(wire):
    for converter in converters("route") + converters("notice"):
        try:
            value = converter.decode(wire)
        except ConversionError:
            continue
        assert through(converter, value) == value
