"""This module builds the protocol reference from the tables of the installed stacks."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping

from parleymq.negotiation import MAGIC, Registry, Stack
from parleymq.negotiation.hello import MAX_HELLO_BYTES
from parleymq.stacks.kit.table import FRAME_KEY, FieldType, TableStack

from .markdown import table

INTRODUCTION = f"""\
# Protocol reference

The native families, as their tables declare them. [Versions](versions.md) explains how one is
chosen. All lengths are 32-bit and big-endian.

## The hello

The caller sends the 8 bytes `{MAGIC.decode()}`, a length of at most {MAX_HELLO_BYTES}, and a msgpack map. The answer
has the same form. Unknown keys are ignored, so neither ever changes.

| In | Key | Type | Meaning |
| --- | --- | --- | --- |
| hello | `family` | text | Which protocol is wanted |
| hello | `versions` | list of integers | Every version that the caller offers |
| hello | `marks` | list of texts, optional | The mark of each. Two stacks with one number and different marks do not match |
| both | `agent` | text, optional | The sender's product and release |
| answer | `version` | integer | The highest common version, or 0 for a refusal |
| answer | `served` | list of integers | The versions of that family that are served |
| answer | `reason` | text | Why it was refused, if the versions are not the cause |

## Frames

After the hello, a frame is a length and that many bytes. Every field is always present.

| A table's choice | On the wire |
| --- | --- |
| named-key maps | A msgpack map of the fields, with the frame's name under `{FRAME_KEY}` |
| positional arrays | A msgpack array: the frame's code, then the fields in order |
| messages inside the frame's msgpack | The frame is one msgpack value. A message is laid out as a frame is, without name or code |
| messages as length-prefixed bytes | The frame is a length, the msgpack, then the messages. The field of messages holds their count |

A length-prefixed message is three lengths, then its envelope, `properties` and `body`. The envelope
is its other fields, as msgpack. An envelope of length 0 repeats the one before it in the frame."""  # noqa: E501


def blocks(registry: Registry) -> Iterator[str]:
    yield INTRODUCTION
    for family in sorted(registry.families(), key=lambda f: (-len(registry.stacks(f)), f)):
        if stacks := [stack for stack in registry.stacks(family) if not stack.is_foreign]:
            yield f"## `{family}`"
            yield table(
                ["Version", "Summary"], ([s.version, _summary(registry, s)] for s in stacks)
            )
        if tabled := registry.stacks(family, TableStack):
            yield table(["Version", "Layout", "Messages", "Mark"], map(_wire_row, tabled))
            yield from _features(tabled)
            yield from _frames(tabled)


def _summary(registry: Registry, stack: Stack) -> str:
    about = inspect.getdoc(sys.modules[registry.origin(stack)]) or ""
    return " ".join(about.partition("\n\n")[0].split())


def _wire_row(stack: TableStack) -> list[object]:
    messages = stack.table.payload_encoding.value if stack.table.message else "none"
    return [stack.version, stack.table.layout.value, messages, f"`{stack.mark}`"]


def _features(stacks: list[TableStack]) -> Iterator[str]:
    versions = defaultdict(list)
    for stack in stacks:
        for feature in sorted(stack.features | stack.required(), key=lambda f: f.name):
            versions[feature].append(stack.version)
    if versions:
        rows = ([f.name, _listed(found, stacks), f.summary] for f, found in versions.items())
        yield table(["Feature", "Versions", "Meaning"], rows)


def _frames(stacks: list[TableStack]) -> Iterator[str]:
    frames, messages = defaultdict(list), defaultdict(list)
    for stack in stacks:
        for frame in stack.table.frames:
            form = (frame.code, f"`{frame.name}`", frame.direction.value, _fields(frame.fields))
            frames[form].append(stack.version)
        if stack.table.message:
            messages[_fields(stack.table.message)].append(stack.version)
    yield table(
        ["Code", "Frame", "Goes", "Fields", "Versions"],
        ([*form, _listed(frames[form], stacks)] for form in sorted(frames, key=lambda f: f[0])),
    )
    if messages:
        rows = ([fields, _listed(found, stacks)] for fields, found in messages.items())
        yield table(["A message's fields", "Versions"], rows)


def _fields(fields: Mapping[str, FieldType]) -> str:
    return ", ".join(f"`{name}` {kind.value}" for name, kind in fields.items())


def _listed(versions: list[int], stacks: list[TableStack]) -> str:
    return "all" if len(versions) == len(stacks) else ", ".join(map(str, versions))
