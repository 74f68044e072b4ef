import pytest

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
        ({"SWIFTMQ_CHESS_VERSION": "9"}, "chess is pinned to 9, but this side has 1, 2, 3, 4"),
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
    with pytest.raises(PinError, match=r"no family 'smpq' to pin; there are .*smqp"):
        Pins.from_definitions(["swiftmq.smpq.version=400"]).check(REGISTRY)
    with pytest.raises(PinError, match="smqp is pinned to 1,"):
        Pins.from_definitions(["swiftmq.smqp.version=1"]).check(REGISTRY)


@pytest.mark.parametrize(
    "environment",
    [{"SWIFTMQ_SMPQ_VERSION": "400"}, {"PARLEYMQ_OPTS": "-Dswiftmq.smpq.version=400"}],
)
def test_a_variable_that_misspells_a_family_is_refused(environment):
    Pins({}, {"SWIFTMQ_CHESS_VERSION": "1", "SWIFTMQ_SMQPHA_LOG_VERSION": "600"}).check(REGISTRY)
    with pytest.raises(PinError, match="no family 'smpq'"):
        Pins({}, environment).check(REGISTRY)
