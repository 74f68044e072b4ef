"""The headers with which a subscriber reads a stream, in RabbitMQ's spelling."""

import re
from typing import Any, Final

import attrs

from parleymq.stacks.model.ports.streams import TIME
from parleymq.stacks.model.stream_options import (
    ARGUMENTS,
    FILTER,
    MATCH_UNFILTERED,
    OFFSET_HEADER,
    StreamOptions,
    from_arguments,
)

from .frames import Frame

_NUMBERED: Final = re.compile(r"(?:(offset|timestamp)=)?([0-9]{1,15})")


def stream_options_of(frame: Frame) -> StreamOptions | None:
    headers = frame.headers
    if not any(name in headers for name in ARGUMENTS):
        return None
    numbered = _NUMBERED.fullmatch(start := headers.get(OFFSET_HEADER, "next"))
    arguments: dict[str, Any] = {
        OFFSET_HEADER: int(numbered[2]) if numbered else start,
        MATCH_UNFILTERED: frame.flag(MATCH_UNFILTERED, False),
    }
    if FILTER in headers:
        arguments[FILTER] = headers[FILTER].split(",")
    options = attrs.evolve(from_arguments(arguments, "the subscription"), redelivers=False)
    is_time = numbered is not None and numbered[1] == "timestamp"
    return attrs.evolve(options, start=TIME, at=1000 * options.at) if is_time else options
