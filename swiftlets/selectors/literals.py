"""Reads number literals, which are written as in Java."""

import math
import re
from typing import Final

_DIGITS: Final = r"[0-9](?:[0-9_]*[0-9])?"
_EXACT: Final = (
    (16, r"0x([0-9a-f][0-9a-f_]*)l?"),
    (2, r"0b([01][01_]*)l?"),
    (8, r"(0[0-9_]*)l?"),
    (10, rf"({_DIGITS})l?"),
)
_APPROXIMATE: Final = rf"((?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?{_DIGITS})?)[fd]?"
_MAX_CHARACTERS: Final = 400


def read_number(text: str) -> int | float:
    """Raises ValueError with the reason."""
    if len(text) > _MAX_CHARACTERS:
        raise ValueError("the number is too long")
    for base, pattern in _EXACT:
        if parts := re.fullmatch(pattern, text, re.IGNORECASE):
            if base == 8 and re.search("[89]", text):
                raise ValueError("a number that begins with 0 is octal, and has no 8 or 9")
            whole = int(parts[1].replace("_", ""), base)
            if whole.bit_length() > 64:
                raise ValueError("the number does not fit in 64 bits")
            return whole
    if not (parts := re.fullmatch(_APPROXIMATE, text, re.IGNORECASE)):
        raise ValueError("this is not a number")
    if math.isinf(approximate := float(parts[1].replace("_", ""))):
        raise ValueError("the number does not fit in a double")
    return approximate
