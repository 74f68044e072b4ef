"""An age as RabbitMQ writes it: a whole number and a unit, such as `7D`."""

import re
from typing import Final

_DAY_MS: Final = 86_400_000
_UNITS_MS: Final = {
    "Y": 365 * _DAY_MS,
    "M": 30 * _DAY_MS,
    "D": _DAY_MS,
    "h": 3_600_000,
    "m": 60_000,
    "s": 1000,
}
_AGE: Final = re.compile(r"([0-9]{1,10})([YMDhms])")
EXPECTED_AGE: Final = "a number above 0 and one of the units Y, M, D, h, m and s, such as 7D"


def age_text(length_ms: int) -> str:
    """Write whole seconds in the largest unit that fits."""
    unit = next(unit for unit, unit_ms in _UNITS_MS.items() if not length_ms % unit_ms)
    return f"{length_ms // _UNITS_MS[unit]}{unit}"


def age_ms(text: object) -> int:
    """Return 0 for what is no age."""
    found = _AGE.fullmatch(text) if isinstance(text, str) else None
    return int(found[1]) * _UNITS_MS[found[2]] if found else 0
