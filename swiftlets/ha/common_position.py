"""Finds how much of a standby's copy the active can build on."""

from typing import Any

import attrs

from parleymq.stacks.model.errors import ProtocolError
from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.layout import SEGMENT_HEADER_BYTES
from parleymq.swiftlets.store.log import position_of
from parleymq.swiftlets.store.recovery import last_gap_end


@attrs.frozen
class CommonPosition:
    position: int = 0
    """The copy has all that is needed of the active's log before this position. 0 if nothing."""
    is_whole: bool = False
    """The copy stays a usable log while it catches up, since no later segment was cleaned away."""
    is_comparable: bool = True
    """What the copy has after the position differs from the active's log, and is not just older."""

    def to_keep(self) -> int:
        """The position to send. Offset 0 of the next segment says that the rest may be just old."""
        return self.position if self.is_comparable else position_of((self.position >> 32) + 1, 0)


def common_position(mine: list[Segment], oldest: int, described: list[Any]) -> CommonPosition:
    """`oldest` is the first segment whose index is needed."""
    theirs = _parse(described)
    last: Segment | None = None
    size = 0
    for segment in mine:
        if segment.number not in theirs and segment.number < oldest and not segment.live_bytes:
            continue
        salt, their_size = theirs.get(segment.number, (b"", 0))
        if salt != segment.salt:
            break
        last, size = segment, their_size
        if size != segment.size:
            break
    if last is None:
        return CommonPosition()
    numbers = [segment.number for segment in mine]
    has_rest = size == last.size and max(theirs) > last.number and last is not mine[-1]
    return CommonPosition(
        position_of(last.number, min(size, last.size)),
        last.number >= last_gap_end(numbers),
        not has_rest or (last.number + 1 in theirs and last.number + 1 in numbers),
    )


def _parse(described: list[Any]) -> dict[int, tuple[bytes, int]]:
    segments = {}
    for entry in described:
        match entry:
            case [int(number), bytes(salt), int(size)] if size >= SEGMENT_HEADER_BYTES:
                segments[number] = (salt, size)
            case _:
                raise ProtocolError("have.segments is not valid")
    return segments
