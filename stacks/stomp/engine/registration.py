"""Makes the stack of one version, and reads from the first frame which versions a client has."""

import functools
import re
from typing import Final

from parleymq.negotiation import Agreement, Match
from parleymq.negotiation.stack import match_headers
from parleymq.stacks.model.ports.foreign import ForeignStack

from .client import ClientEnd
from .describe import StompDescriber
from .dialect import FAMILY, Dialect, dotted
from .frames import HEAD_END, MAX_HEAD_BYTES, plain_frame
from .server import ServerEnd

_OPENINGS: Final = (b"CONNECT\n", b"CONNECT\r", b"STOMP\n", b"STOMP\r")
_ACCEPT_VERSION: Final = re.compile(rb"\naccept-version:([^\n]*)\n")
_IMPLIED_VERSION: Final = b"1.0"
_NEXT_FRAME: Final = re.compile(rb"\0(?:MESSAGE|RECEIPT|ERROR)\n")


def stack_for(dialect: Dialect) -> ForeignStack:
    return ForeignStack(
        family=FAMILY,
        version=dialect.version,
        recognize=_recognize,
        agreement=Agreement(offered=_offered, refusal=_refusal),
        subprotocols=(f"v{dialect.version}.stomp",),
        split_text=_split_frames,
        accept=functools.partial(ServerEnd, dialect),
        connect_for_load=functools.partial(ClientEnd, dialect),
        describe=functools.partial(StompDescriber, dialect),
        make_up_opening=lambda note: plain_frame(
            "CONNECT", {"accept-version": dotted(dialect.version), "note": note}
        ),
    )


def _recognize(opening: bytes) -> Match:
    """Some clients send a line end before their first frame."""
    return match_headers(_OPENINGS, opening.removeprefix(b"\r").removeprefix(b"\n"))


def _offered(opening: bytes) -> tuple[int, ...] | None:
    end = HEAD_END.search(opening, 0, MAX_HEAD_BYTES)
    head = opening[: end.end() if end else MAX_HEAD_BYTES]
    accepted = _ACCEPT_VERSION.search(head)
    if not (accepted or end or len(head) == MAX_HEAD_BYTES or b"\0" in head):
        return None
    listed = accepted[1] if accepted else _IMPLIED_VERSION
    found = (re.fullmatch(rb"\s*(\d)\.(\d)\s*", each) for each in listed.split(b","))
    return tuple(sorted({int(each[1] + each[2]) for each in found if each}))


def _refusal(served: tuple[int, ...]) -> bytes:
    versions = ",".join(map(dotted, served))
    return plain_frame("ERROR", {"version": versions, "message": f"the versions are {versions}"})


def _split_frames(output: bytes) -> list[bytes]:
    """Many WebSocket clients expect one frame in each message."""
    pieces, start = [], 0
    for found in _NEXT_FRAME.finditer(output):
        pieces.append(output[start : found.start() + 1])
        start = found.start() + 1
    return [*pieces, output[start:]]
