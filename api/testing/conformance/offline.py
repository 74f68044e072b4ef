"""The checks that need no router: round trips, damaged input, and what a stack's source imports."""

import ast
import contextlib
import importlib.util
import inspect
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import msgpack

from parleymq.negotiation import ConversionError, Converter, Registry, Stack
from parleymq.stacks.kit.codec import LENGTH_BYTES, Codec
from parleymq.stacks.kit.message_codec import MessageCodec
from parleymq.stacks.kit.table import Direction, TableStack
from parleymq.stacks.model.errors import ParleyError

from . import samples
from .samples import NOW_MS

_JUNK: tuple[Any, ...] = (None, True, -1, 0.5, "", "text", b"\xff", [], [None], {}, {"a": []})


def fits_the_kit(registry: Registry, stack: TableStack) -> None:
    """Check that frames and fields keep the directions and types of the built-in stacks."""
    others = [other for other in registry.stacks(stack.family, TableStack) if other is not stack]
    built_in = (other for other in others if registry.package(other) == "parleymq")
    known = [entry for other in built_in for entry in other.table.entries()]
    usual = dict(known)
    wrong = [
        f"make {name} {'of type' if '.' in name else 'go'} {usual[name]}"
        for name, declared in stack.table.entries()
        if name in usual and (name, declared) not in known and declared != Direction.BOTH.value
    ]
    assert not wrong, "; ".join(wrong)


def frames_round_trip(stack: TableStack) -> None:
    codec, of_messages = Codec(stack.table), MessageCodec(stack.table)
    for frame in stack.table.frames:
        for round in range(samples.ROUNDS):
            data = samples.encoded(stack, frame, round)
            read = codec.decode(data, LENGTH_BYTES, len(data), NOW_MS)
            expected = (frame.name, samples.values(dict(frame.fields), round))
            assert (read.name, read.fields) == expected, f"{frame.name} is read back changed"
            sent, got = (
                [(of_messages.lay_out(m, NOW_MS), m.properties, m.body) for m in messages]
                for messages in (samples.messages(stack, frame, round), read.messages)
            )
            assert got == sent, f"the messages of {frame.name} are read back changed"


def damaged_frames_are_refused(stack: TableStack) -> None:
    codec, rng = Codec(stack.table), random.Random(stack.version)
    for frame in stack.table.frames:
        data = samples.encoded(stack, frame)[LENGTH_BYTES:]
        for end in range(len(data)):
            with contextlib.suppress(ParleyError):
                codec.decode(data, 0, end, NOW_MS)
                raise AssertionError(f"{frame.name} is accepted though cut to {end} bytes")
        for _ in range(50):
            damaged = bytearray(data)
            damaged[rng.randrange(len(data))] = rng.randrange(256)
            with contextlib.suppress(ParleyError):
                codec.decode(bytes(damaged), 0, len(data), NOW_MS)


def values_round_trip(converter: Converter[Any], values: Sequence[Any]) -> None:
    for value in values:
        returned = round_trip(converter, value)
        for name in attrs.fields_dict(converter.model).keys() - converter.droppable:
            assert getattr(returned, name) == getattr(value, name), (
                f"{name} changes on the wire: carry it, or declare it droppable"
            )
        assert round_trip(converter, returned) == returned, "a second conversion changes it again"


def round_trip(converter: Converter[Any], value: Any) -> Any:
    try:
        return converter.decode(msgpack.unpackb(msgpack.packb(converter.encode(value))))
    except ConversionError as error:
        raise AssertionError(f"{error}: carry it, or declare it droppable") from error


def damaged_values_are_refused(converter: Converter[Any], values: Sequence[Any]) -> None:
    """Check that a damaged value is refused, or else has the model's types.

    An accepted value is passed on to other routers.
    """
    for value in values:
        for wire in _damaged(msgpack.unpackb(msgpack.packb(converter.encode(value)))):
            try:
                read = converter.decode(wire)
            except ConversionError:
                continue
            except Exception as error:
                problem = f"from_wire must raise ValueError or TypeError for {wire!r}"
                raise AssertionError(f"{problem}, not {error!r}") from error
            for name in attrs.fields_dict(converter.model):
                kinds = {type(getattr(each, name)) for each in values}
                assert type(getattr(read, name)) in kinds, (
                    f"from_wire accepts {getattr(read, name)!r} as {name}: check what it reads"
                )


def _damaged(wire: Any) -> Iterator[Any]:
    yield from _JUNK
    if isinstance(wire, list):
        for place, item in enumerate(wire):
            yield wire[:place]
            yield from ([*wire[:place], bad, *wire[place + 1 :]] for bad in _damaged(item))
    elif isinstance(wire, dict):
        for key, item in wire.items():
            yield {other: wire[other] for other in wire if other != key}
            yield from (wire | {key: bad} for bad in _damaged(item))


def stands_alone(registry: Registry, stack: Stack) -> None:
    own = registry.module(stack)
    stacks = registry.all_stacks()
    others = {registry.module(other) for other in stacks} - {own}
    imported = sorted(others.intersection(_imports(own)))
    assert not imported, f"{own} imports the stack {imported}: copy what it needs instead"
    assert stack.mark or own.startswith("parleymq."), (
        f"give {stack.name} a maker=, or another plugin's {stack.name} would be taken for it"
    )


def _imports(name: str) -> Iterator[str]:
    module = sys.modules[name]
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            source = importlib.util.resolve_name(relative, module.__package__)
            yield source
            yield from (f"{source}.{alias.name}" for alias in node.names)
