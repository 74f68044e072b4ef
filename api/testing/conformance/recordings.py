"""Recordings: a released stack never changes by a byte, whatever happens to the kit."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgpack

from parleymq.negotiation import Converter
from parleymq.stacks.kit.table import Direction, TableStack
from parleymq.stacks.smqp.engine.features import ClientStack

from . import samples
from .smqp_conversation import converse


def of_table(stack: TableStack, modules: Sequence[str]) -> list[str]:
    """Record a real conversation, if the kit has one, and a sample of every other frame."""
    frames = converse(stack, modules) if isinstance(stack, ClientStack) else []
    used = {name for _, name, _ in frames}
    frames += [
        ("<" if f.direction is Direction.DOWN else ">", f.name, samples.encoded(stack, f))
        for f in stack.table.frames
        if f.name not in used
    ]
    features = ", ".join(sorted(feature.name for feature in stack.features))
    heading = [f"mark {stack.mark}", f"features [{features}]"]
    return heading + [f"{direction} {name} {data.hex()}" for direction, name, data in frames]


def of_converter(converter: Converter[Any], values: Sequence[Any]) -> list[str]:
    heading = f"droppable [{', '.join(sorted(converter.droppable))}]"
    return [heading, *(msgpack.packb(converter.encode(value)).hex() for value in values)]


def compare(lines: list[str], recording: Path) -> None:
    recorded = recording.read_text(encoding="utf-8").splitlines()
    changes = difflib.unified_diff(recorded, lines, str(recording), "now", n=0, lineterm="")
    shown = "\n".join(line[:200] for line in list(changes)[:20])
    assert not shown, f"a released stack never changes; make this a new version:\n{shown}"
