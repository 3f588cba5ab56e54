"""Takes a written formula from a start to a minimum of its loss, and says why if it cannot."""

import itertools
from collections.abc import Iterable

import numpy as np

from gesr_jax.language.tree import values
from gesr_jax.problem.model import Model
from gesr_jax.selection.refit import JacobianSVD, LeastSquares, Rows
from gesr_jax.selection.separable import Separable, least_squares_about
from gesr_jax.selection.start_draws import Landmarks, drawn
from gesr_jax.selection.thresholds import Scan, scan, thresholds, without_derivative

TOLERANCE = 1e-15
FEW_STEPS, ARRIVED = 250, 1e-9  # a longer run follows if a step still promises this share
SCANS, DRAWS = 10, 31
RUNAWAY = 1e6  # times the size that the data suggest for a constant
COLLINEAR = 1e5  # times the standard error that a constant would have if it alone were fitted
CERTAIN = 1e-7  # a row's logistic loss
_LINKS = {"poisson": "exp", "binomial": "sigmoid"}


class ModelDescent(Separable):
    """Use it with NumPy's warnings off. A loss below `floor` is exact."""

    def __init__(self, model: Model, rows: Rows, floor: float) -> None:
        super().__init__(model, rows)
        self._floor = floor

    def lowest(self, starts: Iterable[np.ndarray], steps: int) -> np.ndarray:
        point = self._best_of(self._descended(start, steps) for start in starts)
        for _ in range(SCANS):
            before = point
            for place in thresholds(self.model):
                if found := self.scan(point, place):
                    point = self._best_of([point, self._descended(found.best, steps)])
            if point is before:
                break
        for place in without_derivative(self.model):
            point = self._centred(point, place)
        if point.size and steps > 10:
            point = self.plain.sharpened(point, slack=1e-4 * self._floor)
        return point

    def nearest(self, point: np.ndarray, steps: int) -> np.ndarray:
        """The same from a start that is close, for a fraction of the work."""
        if thresholds(self.model):
            return self.lowest([point], steps)
        return self.plain.minimise(point, steps, tolerance=TOLERANCE)[0]

    def scan(self, point: np.ndarray, place: int) -> Scan | None:
        return scan(self._squares(point), point, place)

    def runaways(self, point: np.ndarray) -> list[str]:
        """Constants on their way to infinity, where only their ratios or differences matter."""
        flags = self._separating(point)
        if (collinear := self._collinear(self.rows, point)).any():
            flags |= collinear & (np.abs(point) > RUNAWAY * self._sizes(point))
        return list(itertools.compress(self.model.names, flags))

    def advice(self, point: np.ndarray) -> str:
        """For a fit that has stopped short of a minimum."""
        loss, r_factor = self.plain.linearise(point)
        if self.plain.minimise(point, 30)[1] < (1 - 1e-6) * loss:
            return "The loss was still falling. Raise max_steps."
        idle = np.abs(r_factor[:, :-1]).sum(axis=0) == 0
        idle[without_derivative(self.model)] = False
        names = ", ".join(itertools.compress(self.model.names, idle))
        if not names and self.rows.loss and (link := _LINKS.get(self.rows.loss.name)):
            return f"Its mean is at the edge of what the noise allows. Put it inside {link}()."
        cause = f"The loss does not change with {names} here." if names else "It is stuck."
        if self.model.start is None:
            return f"{cause} Give a start, or a formula with fewer constants."
        return f"{cause} Leave out start, so that one is taken from the data."

    def _descended(self, start: np.ndarray, steps: int) -> np.ndarray:
        """Steps scaled by the constants' sizes, by their effects, or projected, stall apart."""
        few = min(steps, FEW_STEPS)
        best = self._best_of([*self._plain_ends(start, few), self.minimise(start, few, TOLERANCE)])
        loss, r_factor = self.plain.linearise(best)
        if steps == few or JacobianSVD.of(r_factor).step()[1] <= ARRIVED * loss + self._floor:
            return best
        return self._best_of([*self._plain_ends(start, steps), best])

    def _plain_ends(self, start: np.ndarray, steps: int) -> list[np.ndarray]:
        """A step in logarithms may leap onto a plateau, so one descent takes none."""
        sizes = np.where(start, np.abs(start), 1)
        ways = ((sizes, True), (sizes, False), (None, True))
        return [self.plain.minimise(start, steps, 0.0, TOLERANCE, *way)[0] for way in ways]

    def _best_of(self, points: Iterable[np.ndarray]) -> np.ndarray:
        """A later one must be clearly lower, since mirror-image fits tie but for rounding."""
        best, *others = points
        for point in others:
            if self.plain.loss(point) < (1 - 1e-6) * self.plain.loss(best) - self._floor:
                best = point
        return best

    def _centred(self, point: np.ndarray, place: int) -> np.ndarray:
        """With a threshold midway between its two rows."""
        if not (found := self.scan(point, place)):
            return point
        centred = np.where(np.arange(len(point)) == place, found.best, point)
        return self._best_of([centred, point])

    def _collinear(self, rows: Rows, point: np.ndarray) -> np.ndarray:
        """[C]: whose effect on these rows the others can all but undo."""
        solver = LeastSquares(self.model.tree, rows, self.model.ties)
        svd = JacobianSVD.of(solver.linearise(point)[1])
        inflation = np.linalg.norm(svd.vectors.T / (svd.singular_values + 1e-15), axis=1)
        return np.asarray(inflation > COLLINEAR)

    def _separating(self, point: np.ndarray) -> np.ndarray:
        """[C]: which only yes-or-no rows determine that are already predicted with certainty."""
        columns, y, sqrt_weights, loss, _ = self.rows
        if not (loss and loss.name in ("logistic", "binomial")):
            return np.zeros(len(point), bool)
        in_doubt = (loss.terms(values(self.model.at(point), columns), y)[0] > CERTAIN) | (y % 1 > 0)
        kept, every = (Rows(columns, y, sqrt_weights * mask) for mask in (in_doubt, True))
        return self._collinear(kept, point) & ~self._collinear(every, point)

    def _sizes(self, point: np.ndarray) -> np.ndarray:
        """[C]: as the data suggest them, or as the start has them if that is larger."""
        squares, nonlinear = self._squares(point), set(range(len(point))) - set(self.linear)
        landmarks = Landmarks(squares.rows, 0.0, np.random.default_rng(0))
        draws = drawn(self.model, np.ones(len(point)), nonlinear, landmarks, DRAWS)
        sizes = np.median(np.abs(squares.scored(draws)[0]), axis=0)
        sizes = sizes if self.model.start is None else np.fmax(sizes, np.abs(self.model.start))
        return np.where(sizes > 0, sizes, 1)

    def _squares(self, point: np.ndarray) -> Separable:
        predicted = values(self.model.at(point), self.rows.columns)
        return Separable(self.model, least_squares_about(self.rows, predicted))
