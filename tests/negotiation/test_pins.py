import pytest

import parleymq
from parleymq import aio
from parleymq.admin import Admin
from parleymq.naming import Context
from parleymq.negotiation import PinError, Pins, Stack
from testbed.stacks import REGISTRY

STACKS = [Stack(family="chess", version=version) for version in range(1, 5)]


def offered(pins, given=None):
    return [stack.version for stack in pins.offered("chess", STACKS, given)]


def test_each_spelling_beats_the_weaker_ones():
    options = {"PARLEYMQ_OPTS": "-Dswiftmq.go.version=2 '-Dswiftmq.chess.version=1'"}
    both = options | {"SWIFTMQ_CHESS_VERSION": "2"}
    definition = {"swiftmq.chess.version": "3"}
    assert offered(Pins({}, {})) == [1, 2, 3, 4]
    assert offered(Pins({}, options)) == [1]
    assert offered(Pins({}, both)) == [2]
    assert offered(Pins(definition, both)) == [3]
    assert offered(Pins(definition, both), 4) == [4]


def test_a_pin_is_for_one_family_and_an_empty_variable_is_none():
    environment = {"SWIFTMQ_GO_VERSION": "1", "SWIFTMQ_CHESS_VERSION": ""}
    assert offered(Pins({"swiftmq.go.version": "1"}, environment)) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("environment", "problem"),
    [
        (
            {"SWIFTMQ_CHESS_VERSION": "9"},
            "chess is pinned to 9 by SWIFTMQ_CHESS_VERSION, but this side has 1, 2, 3, 4",
        ),
        ({"SWIFTMQ_CHESS_VERSION": "new"}, "SWIFTMQ_CHESS_VERSION must be a version number"),
        ({"PARLEYMQ_OPTS": "-Xmx1g"}, "takes only -Dname=value"),
        ({"PARLEYMQ_OPTS": "'-Da=b"}, "PARLEYMQ_OPTS: No closing quotation"),
        ({"PARLEYMQ_OPTS": "-Dswiftmq.chess.version"}, "write -Dname=value"),
        ({"PARLEYMQ_OPTS": "-Dswiftmq.chess.verison=1"}, "unknown property"),
        ({"PARLEYMQ_OPTS": "-Dnet.port=1"}, "unknown property 'net.port'"),
        ({"PARLEYMQ_OPTS": "-Dswiftqm.chess.version=1"}, "unknown property"),
    ],
)
def test_a_bad_pin_is_named(environment, problem):
    with pytest.raises(PinError, match=problem):
        offered(Pins({}, environment))


def test_a_pin_that_could_never_take_effect_is_refused():
    with pytest.raises(PinError, match=r"no family 'chess' to pin; there are .*smqp"):
        Pins.from_definitions(["swiftmq.chess.version=400"]).check(REGISTRY)
    with pytest.raises(PinError, match="smqp is pinned to 1 by -D"):
        Pins.from_definitions(["swiftmq.smqp.version=1"]).check(REGISTRY)


def test_pins_of_other_processes_and_variables_that_are_no_pins_are_left_alone():
    names = [
        *("SWIFTMQ_CHESS_VERSION", "SWIFTMQ_SMQPHA_LOG_VERSION", "SWIFTMQ_SMQPR_VERSION"),
        *("PARLEYMQ_VERSION", "PARLEYMQ_STACK_VERSION", "MQTT_VERSION"),
        *("PARLEYMQ_AMQP_PRODUCT_VERSION", "PARLEYMQ_STREAM_PRODUCT_VERSION"),
    ]
    Pins({}, dict.fromkeys(names, "600")).check(REGISTRY)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PARLEYMQ_ROUTER_VERSION", "0.1.0"),
        ("SWIFTMQ_ROUTER_VERSION", "12"),
        ("PARLEYMQ_AMQP_VERSION", "0-9-1"),
        ("PARLEYMQ_MQTT_VERSION", "5"),
        ("PARLEYMQ_MQTT_SESSION", "3600"),
    ],
)
def test_an_applications_own_variable_is_not_taken_for_a_misspelt_pin(name, value):
    Pins({}, {name: value}).check(REGISTRY)


@pytest.mark.parametrize("connect", [parleymq.connect, aio.connect, Admin, Context])
@pytest.mark.parametrize(
    ("name", "value", "right"),
    [
        ("SWIFTMQ_SMPQ_VERSION", "610", "SWIFTMQ_SMQP_VERSION"),
        ("PARLEYMQ_SMQP_VERSION", "610", "SWIFTMQ_SMQP_VERSION"),
        ("SWIFTMQ_SMQP_VERISON", "610", "SWIFTMQ_SMQP_VERSION"),
        ("SWIFTMQ_SMQP_VER", "610", "SWIFTMQ_SMQP_VERSION"),
        ("swiftmq_mgmt_version", "400", "SWIFTMQ_MGMT_VERSION"),
        ("PARLEYMQ_OPTS", "-Dswiftmq.smpq.version=610", "-Dswiftmq.smqp.version"),
        ("SWIFTMQ_AMQP_VERSION", "510", "SWIFTMQ_SMQP_VERSION"),
        ("PARLEYMQ_OPT", "-Dswiftmq.smqp.version=610 -Dswiftmq.mgmt.version=400", "PARLEYMQ_OPTS"),
        ("PARLEYMQ_OPTS", "-Dsmqp.version=610", "-Dswiftmq.smqp.version"),
        ("PARLEYMQ_OPTS", "-Dparleymq.smqp.version=610", "-Dswiftmq.smqp.version"),
    ],
)
def test_a_near_miss_is_refused_with_the_right_spelling(connect, name, value, right, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(PinError, match=f" {right}"):
        connect("smqp://127.0.0.1:1")


def test_a_family_of_one_s_own_is_checked_without_a_registry():
    with pytest.raises(PinError, match="write SWIFTMQ_CHESS_VERSION"):
        offered(Pins({}, {"PARLEYMQ_CHESS_VERSION": "1"}))
    with pytest.raises(PinError, match="chess 1 is not of the family 'chss'"):
        Pins({}, {}).offered("chss", STACKS)
    with pytest.raises(PinError, match="a number, not the text '1'"):
        offered(Pins({}, {}), "1")


def test_a_pin_in_a_url_s_fragment_is_refused():
    with pytest.raises(ValueError, match=r"begin with \?"):
        parleymq.connect("smqp://127.0.0.1:1#version=610")
