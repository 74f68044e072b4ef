"""How a stack explains its own bytes to the trace viewer, in terms that every stack shares."""

import math
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, Final, NamedTuple

import attrs

from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.model.formats.amqp10.values import Array, Described, Pairs
from parleymq.stacks.model.formats.view import MAX_DEPTH

MASKED: Final = "(masked)"
PREVIEW_BYTES: Final = 256
EVERY_LATER: Final = 1 << 64
"""As the `last` of a `DeliveryRange`, this stands for every delivery from `first` on."""

_PREVIEW_CHARACTERS: Final = 1024
_FEW_SECRETS: Final = 16
_MAX_SEARCHED_BYTES: Final = 1 << 25
_SECRET_NAME: Final = re.compile(r"password|passwd|secret", re.IGNORECASE)
_URL_PASSWORD: Final = re.compile(r"(://[^/:@\s]{0,256}:)([^/@\s]{1,256})@")
_CONTROL_BYTES: Final = bytes([*range(0x09), *range(0x0E, 0x20)])


class DeliveryRange(NamedTuple):
    """A range of delivery numbers. `series` names the counter, such as a channel's tags."""

    series: Hashable
    first: int
    last: int


class Span(NamedTuple):
    """Labels a range of a frame's bytes. A label that is a field's name links it to that field."""

    start: int
    end: int
    label: str


@attrs.define
class Description:
    """Describes one frame. Only `name`, `fields` and `data` are required.

    The trace viewer uses the rest to find faults, such as a delivery that is never settled.
    """

    name: str
    fields: dict[str, Any]
    """Values that JSON can hold, as `shown` gives them."""
    data: bytes
    """The frame's bytes, with each secret overwritten. They must still decode."""
    channel: int | None = None
    session: str = ""
    link: str = ""
    """Like `session`, a label that is the same in both directions."""
    credit: int | None = None
    """How many messages may be sent on the link after this frame."""
    credit_waived: bool = False
    """The link is not waiting for credit: it was drained, or is closing."""
    sends: DeliveryRange | None = None
    """The unsettled deliveries that begin in this frame."""
    owed: bool = True
    """Whether the deliveries in `sends` are known to need settling."""
    settles: DeliveryRange | None = None
    ends: str = ""
    """What this frame ends: `link`, `session`, `connection` or nothing."""
    error: str = ""
    """The error with which this frame ends something, if there is one."""
    refusal: str = ""
    """Why the protocol or version that was asked for is refused."""


class Describer:
    """Describes the frames of one connection. `up` is true for those of the side that opened it."""

    landmark: re.Pattern[bytes] | None = None
    """Matches where a frame may begin, to find the next frame after a gap or a late start."""
    is_distinctive = True
    """Whether a frame at a landmark proves that a connection of unknown protocol has this one."""

    def measure(self, data: bytes, position: int) -> int:
        """Return the size of the frame that begins here, or 0 if more bytes are needed.

        Raise a `ParleyError` if no frame begins here.
        """
        raise NotImplementedError

    def describe(self, frame: bytes, up: bool) -> Description:
        """Describe a frame, or raise a `ParleyError`, which keeps its bytes out of the trace."""
        raise NotImplementedError

    def spans(self, frame: bytes) -> list[Span]:
        """Return the parts of a frame that `describe` accepted."""
        return []


def shown(value: Any, depth: int = 0) -> Any:
    """Convert any decoded value to one that JSON can hold. Long bytes and text are cut."""
    if isinstance(value, str):
        most = _PREVIEW_CHARACTERS
        return value if len(value) <= most else f"{value[:most]}... ({len(value)} characters)"
    if isinstance(value, int):
        return value if -(1 << 63) <= value < 1 << 64 else shown(hex(value))
    if value is None:
        return None
    if isinstance(value, bytes):
        return _preview(value)
    depth += 1
    if depth > MAX_DEPTH:
        return "..."
    if isinstance(value, (dict, Pairs)):
        mapping = {}
        for key, item in value.items() if isinstance(value, dict) else value.items:
            name = key if type(key) is str else str(shown(key, depth))
            mapping[name] = shown(item, depth)
        return mapping
    if isinstance(value, (list, tuple, Array)):
        return [shown(item, depth) for item in value]
    if isinstance(value, Described):
        return {"descriptor": shown(value.descriptor, depth), "value": shown(value.value, depth)}
    return float(value) if isinstance(value, float) and math.isfinite(value) else str(value)


def mask(frame: bytes, fields: dict[str, Any], names: Iterable[str] = ()) -> bytes:
    """Mask the named fields, and any that is called a password or is a URL with one.

    The fields are changed in place. The frame is returned with stars for those bytes.
    """
    secrets: list[bytes] = []
    for name in names:
        if fields.get(name):
            secrets += _strings_in(fields[name])
            fields[name] = MASKED
    fields.update(_without_passwords(fields, secrets))
    distinct = dict.fromkeys(filter(None, secrets))
    if len(distinct) > _FEW_SECRETS and len(distinct) * len(frame) > _MAX_SEARCHED_BYTES:
        raise LimitExceeded(f"a frame with {len(distinct)} secrets is too much to mask")
    for secret in sorted(distinct, key=len, reverse=True):
        # Match the byte before it too, so that a short secret does not match the frame's structure.
        leads = (bytes([len(secret) & 0xFF]), bytes([0xA0 | len(secret) & 0x1F]), b":")
        for lead in [lead for lead in leads if lead + secret in frame] or [b""]:
            frame = frame.replace(lead + secret, lead + b"*" * len(secret))
    return frame


def _without_passwords(value: Any, secrets: list[bytes]) -> Any:
    if isinstance(value, Mapping):
        cleaned = {}
        for key, item in value.items():
            is_secret = isinstance(key, str) and _SECRET_NAME.search(key)
            if is_secret and isinstance(item, str | bytes) and item not in ("", b"", MASKED):
                secrets += _strings_in(item)
                item = MASKED
            cleaned[key] = _without_passwords(item, secrets)
        return cleaned
    if isinstance(value, list):
        return [_without_passwords(item, secrets) for item in value]
    if isinstance(value, str) and (passwords := _URL_PASSWORD.findall(value)):
        secrets += [password.encode() for _, password in passwords]
        return _URL_PASSWORD.sub(rf"\1{MASKED}@", value)
    return value


def _strings_in(value: Any) -> Iterator[bytes]:
    if isinstance(value, str | bytes):
        yield value.encode() if isinstance(value, str) else value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _preview(data: bytes) -> str:
    head = data[:PREVIEW_BYTES]
    text = head.decode(errors="replace")
    # The cut may fall inside a character.
    whole = text if len(head) == len(data) else text.removesuffix("\ufffd")
    if "\ufffd" in whole or len(head.translate(None, _CONTROL_BYTES)) < len(head):
        head = head[: PREVIEW_BYTES // 4]
        whole = f"0x{head.hex()}"
    return whole if len(head) == len(data) else f"{whole}... ({len(data)} bytes)"
