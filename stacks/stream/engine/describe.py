"""Describes frames for the trace viewer. Publishers and subscriptions are shown as links."""

import contextlib
import re
from typing import Any, Final

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.ports.description import Describer, Description, Span, mask, shown

from . import codec
from .codes import Code
from .publishing import publishing_ids

_MAX_FRAME_BYTES: Final = 1 << 30
_SHOWN_IDS: Final = 16
_STARTS: Final = ("none", "first", "last", "next", "offset", "timestamp")
_FATAL: Final = ("close", "open_response", "sasl_authenticate_response")


class StreamDescriber(Describer):
    landmark = re.compile(rb"\0[\0-\x10]..[\0\x80][\x01-\x1f]\0[\1\2]", re.DOTALL)

    def measure(self, data: bytes, position: int) -> int:
        if len(data) - position < codec.HEADER.size:
            return 0
        size: int = codec.HEADER.unpack_from(data, position)[0]
        if not 4 <= size <= _MAX_FRAME_BYTES:
            raise ProtocolError(f"a frame cannot have {size} bytes")
        return size + 4

    def describe(self, frame: bytes, up: bool) -> Description:
        command, fields = codec.decode(frame)
        name, code = command.name, fields.get("code", Code.OK)
        if name.startswith(("sasl_authenticate", "peer_properties")):
            frame = mask(frame, fields, ("response", "challenge"))
        _explain(name, command.version, fields)
        description = Description(name.replace("_", "-"), shown(fields), frame)
        for role in ("publisher", "subscription"):
            if role in fields:
                description.link = f"{role} {fields[role]}"
        if name in ("delete_publisher", "unsubscribe"):
            description.ends = "link"
        elif name in _FATAL and code not in (Code.OK, Code.SASL_CHALLENGE):
            description.ends = "connection"
            description.error = f"{fields['code']} {fields.get('reason', '')}".strip()
        elif name == "close":
            description.ends = "connection"
        return description

    def spans(self, frame: bytes) -> list[Span]:
        head = [Span(0, 4, "frame size"), Span(4, 6, "key"), Span(6, 8, "version")]
        return [*head, Span(8, len(frame), "fields")] if len(frame) > 8 else head


def _explain(name: str, version: int, fields: dict[str, Any]) -> None:
    """Give codes their names, and list the first few publishing ids."""
    with contextlib.suppress(KeyError, ValueError):
        fields["code"] = Code(fields["code"]).name.lower().replace("_", "-")
    if "start" in fields:
        start, at = fields["start"]
        fields["start"] = f"{_STARTS[start]} {at}" if start > 3 else _STARTS[start]
    count = min(fields.get("count", 0), _SHOWN_IDS)
    if name == "publish":
        data = fields["messages"]
        ids = publishing_ids(data, 0, len(data), count, version > 1)
        fields["ids"] = [int.from_bytes(each) for each in ids]
    elif name == "publish_confirm":
        data = fields["ids"]
        fields["ids"] = [int.from_bytes(data[at : at + 8]) for at in range(0, 8 * count, 8)]
    elif name == "publish_error":
        data = fields["errors"]
        fields["errors"] = [
            {
                "id": int.from_bytes(data[at : at + 8]),
                "code": int.from_bytes(data[at + 8 : at + 10]),
            }
            for at in range(0, 10 * count, 10)
        ]
