"""Numbers as text. People quote a bound, so it is rounded in the direction that keeps it true."""

import decimal
from typing import SupportsFloat

UP, DOWN, NEAREST = decimal.ROUND_CEILING, decimal.ROUND_FLOOR, decimal.ROUND_HALF_EVEN


def significant(value: SupportsFloat, digits: int, rounding: str = NEAREST) -> str:
    """At most this many digits, up to six."""
    return f"{float(decimal.Context(digits, rounding).create_decimal(float(value))):g}"


def four_decimals(value: SupportsFloat, rounding: str = NEAREST) -> str:
    """Four decimals, or four digits of a tiny or a huge number."""
    exact = decimal.Decimal(float(value))
    if not exact.is_finite():
        return str(float(value))
    if 0 < exact < 1e-3 or exact > 1e9:
        return f"{decimal.Context(4, rounding).create_decimal(exact):.3e}"
    return str(exact.quantize(decimal.Decimal("0.0001"), rounding))
