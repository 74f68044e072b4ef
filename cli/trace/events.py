"""The events and findings of a trace, and the interface of the outputs that show them."""

import json
from typing import Any, Final, Protocol

import attrs

from parleymq.stacks.model.ports.description import Describer, Description

_SUMMARY_CHARACTERS: Final = 240
_VALUE_CHARACTERS: Final = 100
_as_json: Final = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


@attrs.define
class Peers:
    number: int
    client: str
    server: str
    stack: str = ""


@attrs.define
class TraceEvent:
    """A frame, or a mark such as a gap."""

    index: int
    peers: Peers
    packet: int
    time: float
    up: bool
    """Whether the client sent it."""
    description: Description
    is_mark: bool = False
    describer: Describer | None = None
    settled: list[tuple[int, int, float]] = attrs.field(factory=list)
    """The index, packet and age in seconds of each frame whose deliveries this one settles."""

    def summary(self) -> str:
        if self.is_mark:
            return str(self.description.fields["text"])
        pairs = [(k, v) for k, v in self.description.fields.items() if v or type(v) is int]
        return _cut(" ".join(f"{k}={_brief(v)}" for k, v in pairs), _SUMMARY_CHARACTERS)


@attrs.frozen
class Finding:
    kind: str
    text: str
    connection: int
    stack: str
    packet: int
    index: int


class Output(Protocol):
    def event(self, event: TraceEvent) -> None: ...

    def finish(self, findings: list[Finding], notes: list[str]) -> None: ...


def _brief(value: Any) -> str:
    return str(value) if type(value) is int else _cut(_as_json(value), _VALUE_CHARACTERS)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."
