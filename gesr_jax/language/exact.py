"""The exact numbers that a constant can be snapped to: small fractions, times a power of pi."""

import functools
import math
from typing import NamedTuple


class Exact(NamedTuple):
    """numerator / denominator * pi**pi_power, never negative."""

    numerator: int
    denominator: int = 1
    pi_power: int = 0

    @property
    def value(self) -> float:
        # In the order that the printed form is read back in, so that both round alike.
        if self.pi_power < 0:
            return self.numerator / (self.denominator * math.pi**-self.pi_power)
        return self.numerator * math.pi**self.pi_power / self.denominator

    @property
    def cost(self) -> float:
        """Nats to name this number, so that 2 is a likelier law than 7/9 or 3*pi/8."""
        digits = 1.5 * math.log(max(self.numerator, 1) * self.denominator)
        return 1 + digits + 2 * abs(self.pi_power)


# What multiplies an angle in degrees inside a sine: for the angle, its half and its double.
DEGREE, *_ = DEGREES = (Exact(1, 180, 1), Exact(1, 360, 1), Exact(1, 90, 1))


@functools.cache
def exact_numbers() -> dict[float, Exact]:
    """Every exact number, by its value."""
    fractions = [(p, q) for p in range(1, 13) for q in range(1, 13)]
    fractions += [(p, q) for p in (1, 3) for q in (16, 32)]
    numbers = [Exact(p, q, k) for p, q in fractions if math.gcd(p, q) == 1 for k in range(-2, 3)]
    whole = [Exact(p, 1, k) for p in range(13, 101) for k in (0, 1)]
    return {number.value: number for number in [*numbers, *whole, *DEGREES, Exact(180, 1, -1)]}


def exact_form(value: float) -> Exact | None:
    """The exact number that equals |value|, if there is one."""
    if value.is_integer() and abs(value) < 1e6:
        return Exact(int(abs(value)))
    return exact_numbers().get(abs(value))
