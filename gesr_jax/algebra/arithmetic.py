"""The numbers in a normal form: floats for speed, or fractions where order must not matter.

Both raise ArithmeticError for what is undefined. Floats also do so out of their range, whereas
fractions stop at the largest float64.
"""

import math
import sys
from fractions import Fraction
from typing import Any, TypeAlias

Number: TypeAlias = Any  # a float or a Fraction; one form never holds both

MAX_BITS = 4096  # longer fractions are rounded to float64
MOST_MULTIPLE, FITTED_ROUNDING = 13, 1e-9  # of two constants that were fitted to exact data


def as_float(value: Number) -> float:
    try:
        return float(value)
    except OverflowError:
        return sys.float_info.max if value > 0 else -sys.float_info.max


def as_fraction(value: float) -> Fraction:
    """The decimal that a float prints as, so that 0.1 + 0.2 is 0.3."""
    if math.isnan(value):
        raise ArithmeticError("a constant part of the formula is undefined")
    return Fraction(repr(max(-sys.float_info.max, min(float(value), sys.float_info.max))))


def checked(value: Number) -> Number:
    if type(value) is Fraction:
        return value if _bits(value) <= MAX_BITS else as_fraction(as_float(value))
    if not math.isfinite(value):
        raise ArithmeticError("a constant part of the formula is undefined or too large")
    return float(value)


def nonzero(value: Number) -> Number:
    """Checks a value that can be 0 only by underflow."""
    return checked(value if value or type(value) is Fraction else math.nan)


def plus(total: Number, value: Number) -> Number:
    """Floats that cancel to rounding error give 0."""
    total = checked(total + value)
    return 0.0 if type(total) is float and abs(total) < 1e-13 * abs(value) else total


def raised(base: Number, exponent: Number) -> Number:
    if type(base) is not Fraction:
        return nonzero(base**exponent)
    whole = exponent % 1 == 0
    if whole and _bits(base) * abs(exponent) <= MAX_BITS:
        return base ** int(exponent)
    sign = -1 if base < 0 and exponent % 2 else 1
    try:
        return sign * as_fraction(abs(as_float(base)) ** as_float(exponent))
    except (OverflowError, ZeroDivisionError):
        return sign * as_fraction(math.inf)


def _bits(value: Fraction) -> int:
    return value.numerator.bit_length() + value.denominator.bit_length()


def are_in_whole_ratio(first: Number, second: Number) -> bool:
    """Whether one of two positive numbers is a small multiple of the other, but for rounding."""
    smaller, larger = (first, second) if first < second else (second, first)
    if not larger < MOST_MULTIPLE * smaller:
        return False
    return bool(abs((ratio := larger / smaller) - round(ratio)) < FITTED_ROUNDING)
