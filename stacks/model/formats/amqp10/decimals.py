"""IEEE 754 decimals with a binary significand, which is what AMQP 1.0 sends."""

from decimal import Decimal
from typing import Final

from .values import Decimal128

_LAYOUTS: Final = {4: (8, 101, 7), 8: (10, 398, 16), 16: (14, 6176, 34)}
"""By size in bytes: the bits of the exponent, its bias, and the most digits."""
_INFINITY: Final = 0b11110
_NAN: Final = 0b11111


def read_decimal(data: bytes) -> Decimal:
    exponent_bits, bias, most_digits = _LAYOUTS[len(data)]
    width = 8 * len(data) - 1
    sign, bits = divmod(int.from_bytes(data), 1 << width)
    if bits >> width - 5 == _NAN:
        return Decimal("NaN")
    if bits >> width - 5 == _INFINITY:
        return Decimal("-Infinity" if sign else "Infinity")
    if bits >> width - 2 == 0b11:
        rest = width - 2 - exponent_bits
        exponent, significand = divmod(bits % (1 << width - 2), 1 << rest)
        significand |= 0b100 << rest
    else:
        exponent, significand = divmod(bits, 1 << width - exponent_bits)
    if significand >= 10**most_digits:
        significand = 0
    return Decimal(f"{'-' * sign}{significand}E{exponent - bias}")


def write_decimal(value: Decimal) -> Decimal128 | None:
    """Encode a decimal128, or return None if the digits or the exponent do not fit."""
    exponent_bits, bias, most_digits = _LAYOUTS[16]
    sign, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        bits = (_NAN if value.is_nan() else _INFINITY) << 122
    elif len(digits) <= most_digits and 0 <= exponent + bias < 3 << exponent_bits - 2:
        bits = exponent + bias << 127 - exponent_bits | int("".join(map(str, digits)))
    else:
        return None
    return Decimal128((sign << 127 | bits).to_bytes(16))
