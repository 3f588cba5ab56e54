"""How the measurements scatter about the law. Under each, a formula gives the target's mean."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gesr_jax.problem.options import suggestion

KINDS = ("constant", "proportional", "counts", "binomial", "heavy-tailed", "correlated")
# What `noise=` may name, and the kinds among which the evidence then chooses.
CHOICES = {kind: (kind,) for kind in KINDS} | {
    "auto": KINDS,
    "normal": ("constant", "proportional", "correlated"),
    "log-normal": ("proportional",),
}

HEAVY_DEGREES = 7  # which puts 95% of such errors within 2.4 times their winsorized scatter
_AGREES_WITH = {
    "sigma": ("constant", "heavy-tailed"),
    "x_sigma": ("constant",),
    "loss='logistic'": ("binomial",),
    "loss='relative'": ("proportional", "log-normal"),
    **dict.fromkeys(("loss='huber'", "loss='absolute'"), ("constant", "heavy-tailed")),
}


@dataclasses.dataclass(frozen=True)
class NoiseModel:
    """What a fit assumed of the errors, or chose by their evidence.

    Attributes:
        kind: "constant", "proportional", "counts", "binomial", "heavy-tailed", or "logistic" for
            a formula that gives log-odds.
        size: The standard deviation of a typical row's error. For proportional errors it is a share
            of the value plus `floor`; for counts and shares, a multiple of what chance gives in one
            trial.
        floor: Keeps a proportional error above 0 where the value is 0.
        correlation: Of the errors of neighbouring rows, in the order of the column `along`.
    """

    kind: str = "constant"
    size: float = 0.0
    floor: float = 0.0
    correlation: float = 0.0
    along: str | None = None

    def deviations(self, expected: np.ndarray) -> np.ndarray:
        """The standard deviation of a new measurement whose mean is `expected`."""
        shapes = {
            "proportional": lambda: np.abs(expected) + self.floor,
            "counts": lambda: np.sqrt(np.maximum(expected, 0)),
            "binomial": lambda: np.sqrt(np.maximum(expected * (1 - expected), 0)),
            "logistic": lambda: np.zeros_like(expected),  # log-odds are not measured
        }
        return self.size * shapes.get(self.kind, lambda: np.ones_like(expected))()

    def degrees(self, spare_rows: int) -> float:
        """Of the t distribution of a new measurement. Correlated rows tell less of the scatter."""
        degrees = max(spare_rows * (1 - self.correlation**2) / (1 + self.correlation**2), 1)
        return min(degrees, HEAVY_DEGREES) if self.kind == "heavy-tailed" else degrees

    def possible(self, bounds: np.ndarray, are_measured: bool) -> np.ndarray:
        """Within what a count or a share can be. Bounds on single outcomes are whole.

        That is the continuity correction: up to 0.8 would otherwise leave out every rare event.
        """
        if self.kind not in ("counts", "binomial"):
            return bounds
        is_whole = are_measured and math.isclose(self.size, 1, rel_tol=1e-3)
        bounds = bounds.round() if is_whole else bounds
        return bounds.clip(0, 1 if self.kind == "binomial" else None) + 0.0

    def __str__(self) -> str:
        size, percent = (f"{float(f'{self.size * unit:.2g}'):g}" for unit in (1, 100))
        spread = f", with {size} times their scatter" * (size != "1")
        trials = f", about {self.size**-2:.3g} a row" if 0.001 < self.size < 0.9 else ""
        text = {
            "constant": f"constant errors of about {size}",
            "proportional": f"proportional errors of about {percent}%",
            "counts": f"Poisson counts{spread}",
            "binomial": f"binomial trials{trials}",
            "logistic": "binomial trials, whose log-odds the formula gives",
            "heavy-tailed": f"heavy-tailed errors, mostly of about {size}",
        }[self.kind]
        if self.along is None:
            return text
        return f"{text}, correlated along {self.along} ({self.correlation:.2f} from row to row)"


def check_noise(noise: Any, y: np.ndarray, given: Sequence[str] = ()) -> tuple[str, ...]:
    """The kinds to choose among. `given` names the other options that describe the errors."""
    if not isinstance(noise, str) or noise not in CHOICES:
        raise ValueError(
            f"noise must be one of {', '.join(map(repr, CHOICES))}; got {noise!r}."
            f"{suggestion(str(noise), CHOICES)}"
        )
    for option in given:
        if noise not in ("auto", "normal", "correlated", *_AGREES_WITH.get(option, ())):
            raise ValueError(f"noise={noise!r} and {option} describe different errors. Give one.")
    if noise == "counts" and (y.min() < 0 or not y.any()):
        raise ValueError("noise='counts' needs a y that is never negative, and not always 0.")
    if noise == "binomial" and not (y.min() >= 0 and y.max() <= 1 and np.ptp(y) > 0):
        raise ValueError(
            "noise='binomial' needs outcomes of 0 and 1, or shares between them, that vary. "
            "For shares, give the number of trials as weights."
        )
    return CHOICES[noise]
