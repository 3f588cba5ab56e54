"""Rounds constants by their errors, but no further than lets them reproduce the fit together."""

import math

import numpy as np

from gesr_jax.language.printing import Rounded

ERROR_DIGITS, UNKNOWN_DIGITS, MOST_DIGITS = 2, 6, 17
# Standard errors by which rounding may move the formula's value, anywhere. Each constant alone is
# held to twice that, since changes that cancel do so only to first order.
TOLERANCE = 0.2
FIXED_NOTATION = range(-4, 6)  # powers of ten


def with_error(value: float, error: float, place: int | None = None) -> Rounded:
    """To the decimal `place` 10**place; by default that of the error's second digit."""
    place = _place(value, error) if place is None else place
    if not math.isfinite(value) or not 0 < error < math.inf:
        text = f"{value:.{max(_exponent(value) - place + 1, UNKNOWN_DIGITS)}g}"
        digits, _, power = text.partition("e")
        return Rounded(digits, "", int(power or 0))
    error_place = _place(value, error)
    value, error = round(value, -place) + 0.0, round(error, -error_place) or error
    is_fixed = _exponent(max(abs(value), error)) in FIXED_NOTATION
    exponent = 0 if is_fixed else _exponent(value or error)
    digits, error_digits = (
        f"{_shifted(number, exponent):.{max(exponent - last, 0)}f}"
        for number, last in ((value, place), (error, error_place))
    )
    return Rounded(digits, error_digits, exponent)


@np.errstate(all="ignore")
def places(
    values: np.ndarray, errors: np.ndarray, factor: np.ndarray, null_space: np.ndarray
) -> list[int]:
    """Decimal places for constants [C], whose covariance is factor @ factor.T.

    Correlated constants need more digits than their errors suggest, such as the intercept of a line
    whose rows lie far from 0.
    """
    # An error larger than its constant is no reason to lose that: 0*exp(x) is another formula.
    sizes = np.where(np.isfinite(errors) & (values != 0), np.fmin(errors, np.abs(values)), errors)
    found = list(map(_place, values, sizes))
    directions = np.nan_to_num(np.hstack([factor, null_space]), posinf=0, neginf=0)
    sizes = np.abs(directions).max(axis=1, initial=0) + 1e-300
    whitening = np.linalg.pinv(directions / sizes[:, None], 1e-15)[: factor.shape[1]]
    for _ in range(MOST_DIGITS * len(values)):
        moves = np.array([round(v, -p) - v for v, p in zip(values.tolist(), found, strict=True)])
        effects = whitening * np.nan_to_num(moves / sizes)
        alone = np.linalg.norm(effects, axis=0)
        if np.linalg.norm(effects.sum(axis=1)) <= TOLERANCE and alone.max() <= 2 * TOLERANCE:
            break
        found[int(np.argmax(alone))] -= 1
    return found


def _place(value: float, error: float) -> int:
    if not 0 < error < math.inf:
        return _exponent(value) + 1 - UNKNOWN_DIGITS
    shown = float(f"{error:.{ERROR_DIGITS}g}")
    return max(_exponent(shown) + 1 - ERROR_DIGITS, _exponent(value) + 1 - MOST_DIGITS)


def _exponent(value: float) -> int:
    return int(f"{value:.16e}".partition("e")[2] or 0) if value else 0


def _shifted(value: float, exponent: int) -> float:
    """value / 10**exponent, which would overflow near the ends of float64."""
    return float(f"{value:.16e}".partition("e")[0] + f"e{_exponent(value) - exponent}")
