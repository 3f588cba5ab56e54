"""95% intervals of a formula's constants from the profile likelihood (Bates and Watts, chapter 6).

Each constant is moved away from its fit, and the others refitted, until the loss has risen by as
much as Student's t allows. Unlike standard errors, that follows a loss which is not a parabola.
"""

import math

import numpy as np

from gesr_jax.problem.model import Model
from gesr_jax.results.uncertainty import Uncertainty
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.refit import SINGULAR, JacobianSVD
from gesr_jax.selection.separable import Separable

LEVEL = 0.95
TRIALS, STEPS, TOLERANCE = 30, 30, 1e-7  # for each end of an interval, and of each trial's fit
PRECISION = 2e-4  # of an end, as a share of the quantile
OPEN = 1e6  # standard errors, beyond which a side counts as open
EXTREME = 15  # decades from 1
WORK = 3e6  # rows times nodes times constants; about a second
OVERHEAD = 2000  # rows that cost as much as calling NumPy


def quantile(uncertainty: Uncertainty, evidence: Evidence) -> float:
    """In standard errors."""
    from scipy import special

    degrees = math.inf if evidence.known_deviation else uncertainty.spare_rows
    return float(special.stdtrit(min(degrees, 1e15), (1 + LEVEL) / 2))


@np.errstate(all="ignore")
def profile_intervals(
    uncertainty: Uncertainty,
    evidence: Evidence,
    bounds: np.ndarray | None = None,
    work: float = WORK,
) -> dict[str, tuple[float, float]]:
    """For error bars as `error_bars` made them under that evidence, and `bounds` [2, C].

    A side that the data leave open is infinite, or the bound. There are no intervals if they would
    take more `work`, or the fit is exact or unfinished, or its loss is no likelihood.
    """
    tree, names = uncertainty.tree, list(uncertainty.values)
    needed = (evidence.problem.rows + OVERHEAD) * tree.size * len(names)
    if not (uncertainty.converged and 0 < needed <= work):
        return {}
    if not _is_likelihood(evidence) or evidence.is_exact(evidence.loss(tree)):
        return {}
    bounds = np.outer([-1, 1], np.full(len(names), np.inf)) if bounds is None else bounds
    model = Model(tree.with_free_values(uncertainty.owners.argmax(axis=1)), names, None, bounds)
    profile = _Profile(model, uncertainty, evidence)
    errors, values = uncertainty.standard_errors(), uncertainty.values
    return {
        name: (profile.end(place, -1), profile.end(place, 1))
        for place, name in enumerate(names)
        if 0 < errors[place] < math.inf and not _spans_decades(values[name], errors[place])
    }


def _spans_decades(value: float, error: float) -> bool:
    """As the a of a*exp(b*year) does, which steps of a standard error cannot follow."""
    return 0 < abs(value) < error and abs(math.log10(abs(value))) > EXTREME


def _is_likelihood(evidence: Evidence) -> bool:
    """Rows that were clipped or moved to suit one fit cannot judge another that is far from it."""
    is_custom = evidence.rows.loss is not None and evidence.rows.loss.function is not None
    return evidence.problem is evidence.table and not is_custom


class _Profile:
    def __init__(self, model: Model, uncertainty: Uncertainty, evidence: Evidence) -> None:
        self._model, self._rows, self._factor = model, evidence.rows, uncertainty.factor
        self._quantile = quantile(uncertainty, evidence)
        self._errors, fit = uncertainty.standard_errors(), Separable(model, evidence.rows)
        # Snapped constants stand beside the minimum.
        given = np.array([*uncertainty.values.values()])
        self._point, self._least, r_factor = fit.plain.minimise(given, STEPS)
        svd = JacobianSVD.of(r_factor)
        seen = svd.singular_values > SINGULAR
        unscaled = np.linalg.norm(svd.vectors[seen].T / svd.singular_values[seen], axis=1)
        # The rise in loss at one standard error, so that any widening of those carries over.
        self._units = (self._errors * svd.norms / unscaled) ** 2

    def end(self, place: int, side: int) -> float:
        """The root of the profile's t minus the quantile, by secants kept within a bracket."""
        centre, error = self._point[place], self._errors[place]
        bound = self._model.bounds[int(side > 0), place]
        room = min(abs(bound - centre) / error, OPEN)
        # How the other constants follow this one, for each standard error that it moves.
        slope = side * self._factor @ (self._factor[place] / error)
        (inner, below), (outer, above), point = (0.0, 0.0), (math.inf, math.inf), self._point
        distance = min(self._quantile, room)
        for trial in range(TRIALS):
            guesses = [point + (distance - inner) * slope, point]
            fitted, t = self._refitted(guesses, place, centre + side * distance * error)
            if abs(t / self._quantile - 1) < PRECISION:
                break
            if t >= self._quantile:
                outer, above = distance, t
            elif distance >= room:
                return float(bound)
            else:
                slope = (fitted - point) / (distance - inner)
                inner, below, point = distance, t, fitted
            if outer == math.inf:  # in ever longer strides, since the profile may level off
                distance = min(inner * max(self._quantile / max(t, 0.2), trial), room)
            else:  # with a bisection now and then, since secants may creep
                share = (self._quantile - below) / (above - below)
                distance = inner + (outer - inner) * (0.5 if trial % 3 == 2 or not share else share)
        return float(centre + side * distance * error)

    def _refitted(
        self, guesses: list[np.ndarray], place: int, value: float
    ) -> tuple[np.ndarray, float]:
        """The best point with that constant at that value, and the profile's t there."""
        fit = Separable(self._model.holding({self._model.names[place]: value}), self._rows)
        starts = np.clip(np.delete(guesses, place, axis=1), *fit.model.bounds)
        point = fit.minimise(min(starts, key=fit.plain.loss), STEPS, TOLERANCE)
        rise = max(fit.plain.loss(point) - self._least, 0)
        return np.insert(point, place, value), math.sqrt(rise / self._units[place])
