import attrs
import pytest

from parleymq.negotiation import Container, ConversionError, Converter, VersionRefused


@attrs.frozen
class Move:
    square: str
    comment: str = ""
    promotion: str = ""


def first_version(*droppable):
    return Converter(
        family="chess",
        version=1,
        model=Move,
        to_wire=lambda move: [move.square],
        from_wire=lambda wire: Move(wire[0]),
        droppable=droppable,
    )


def test_a_reader_takes_the_highest_entry_that_it_has():
    container = Container("chess", {1: "old", 3: "new"})
    assert container.select([3, 1, 4]) == (3, "new")
    assert container.select([1, 2]) == (1, "old")
    with pytest.raises(VersionRefused, match="offered 2, but the other side serves 1, 3"):
        container.select([2])


def test_only_a_droppable_field_is_dropped():
    converter = first_version("comment")
    assert converter.decode(converter.encode(Move("e4", comment="!"))) == Move("e4")
    with pytest.raises(ConversionError, match="chess 1 cannot carry promotion='Q'"):
        converter.encode(Move("e8", promotion="Q"))


def test_only_a_later_field_may_be_droppable():
    assert first_version("comment").problems() == []
    assert "remove 'square' from droppable" in first_version("square").problems()[0]


def test_a_malformed_value_is_named():
    with pytest.raises(ConversionError, match="not a chess 1 value"):
        first_version().decode([])
