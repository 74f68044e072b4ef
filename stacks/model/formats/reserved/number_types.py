"""The part of the reserved header that gives numbers their AMQP 1.0 types back."""

from typing import Any, Final

from parleymq.stacks.model.formats.amqp10 import codes
from parleymq.stacks.model.formats.amqp10.values import KINDS

_KIND_OF: Final = {own[-1]: kind for kind, own in KINDS.items()}
_INTEGERS: Final = frozenset(
    {codes.BYTE, codes.UBYTE, codes.SHORT, codes.USHORT, codes.INT, codes.UINT, codes.LONG}
)


def restore_number_types(headers: dict[str, Any], noted: bytes) -> None:
    """Give each noted header its type back, unless its value no longer fits that type."""
    position = 0
    while position < len(noted):
        code, end = noted[position], position + 2 + noted[position + 1]
        name = noted[position + 2 : end].decode()
        if _holds(code, headers.get(name)):
            headers[name] = _KIND_OF[code](headers[name])
        position = end


def _holds(code: int, value: object) -> bool:
    if not isinstance(value, int) or isinstance(value, bool):
        return code == codes.DOUBLE and isinstance(value, float)
    if code not in _INTEGERS:
        return code == codes.DOUBLE and abs(value) <= 1 << 53
    span = 1 << 8 * codes.fixed_size(code)
    return -span // 2 <= value < span // 2 if codes.is_signed(code) else 0 <= value < span
