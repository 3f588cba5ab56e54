"""Finds a start for a written formula, by short fits from the best of many draws."""

import dataclasses

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import values
from gesr_jax.problem.model import Model, constants_in
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.refit import Rows
from gesr_jax.selection.separable import Separable
from gesr_jax.selection.start_draws import Landmarks, drawn, operands

ROWS, DRAWS = 400, 200  # each short fit starts at the best of these draws, on these rows
STEPS, TOLERANCE = 40, 1e-5  # of a short fit
TRIES, MOST_TRIES, ROUNDS = 3, 16, 5  # the first for each nonlinear constant
CLEARLY = 1e-4  # mirror images of one fit differ by less than this share of the loss


def starts_for(model: Model, problem: Problem, rows: Rows) -> list[np.ndarray]:
    """For least squares on `rows`, as points of the model by group. NumPy's warnings must be off.

    Each group starts from the fit to all rows, so that like terms keep their names in all of them.
    """
    pooled = StartSearch(model, _table(problem, rows)).best()
    if not model.varying:
        return [pooled]
    members = (indicator > 0 for indicator in problem.columns[len(problem.names) :])
    tables = [_table(problem, rows, member) for member in members]
    apart = np.array([StartSearch(model, table).improved(pooled) for table in tables])
    varies = np.isin(model.names, model.varying)
    if not varies.all():
        apart[:, ~varies] = np.median(apart[:, ~varies], axis=0)
        rest = model.holding({n: apart[0, c] for c, n in enumerate(model.names) if not varies[c]})
        for point, table in zip(apart, tables, strict=True):
            point[varies] = StartSearch(rest, table).improved(point[varies])
    is_listed = varies[:, None] | (np.arange(len(tables)) == 0)  # [C, groups]
    return [np.repeat(pooled, is_listed.sum(axis=1)), apart.T[is_listed]]


def _table(problem: Problem, rows: Rows, kept: np.ndarray | slice = slice(None)) -> Problem:
    """Those of the rows, as a plain weighted table."""
    weights = (rows.sqrt_weights[kept] / rows.sqrt_weights[kept].max()) ** 2 + 1e-300
    columns = rows.columns[: len(problem.names), kept]
    given = {"columns": columns, "y": rows.y[kept], "weights": weights / weights.mean()}
    return dataclasses.replace(problem, **given, sigma=None, x_sigma=None, groups=None)


class StartSearch:
    """For least squares on a table."""

    def __init__(self, model: Model, table: Problem) -> None:
        self._model, self._rng, evidence = model, np.random.default_rng(0), Evidence(table)
        self._whole, self._floor = evidence.rows, evidence.floor
        self._fit = Separable(model, Evidence(table.sample(ROWS, self._rng)).rows)
        self._nonlinear = set(range(len(model.names))) - set(self._fit.linear)

    def best(self) -> np.ndarray:
        """The best end of short fits from ones and from draws of every constant, improved."""
        ones = np.clip(np.ones(len(self._model.names)), *self._model.bounds)
        landmarks = Landmarks(self._whole, 0.0, self._rng)
        point = self._descended(ones[None])
        for _ in range(min(TRIES * len(self._nonlinear), MOST_TRIES)):
            point = self._better(point, self._redrawn(ones, self._nonlinear, landmarks))
        return self.improved(point)

    def improved(self, point: np.ndarray) -> np.ndarray:
        """Draws one part at a time afresh, such as one peak, where the errors are largest."""
        point = self._descended(point[None])
        for _ in range(ROUNDS):
            before = point
            for part in self._parts():
                predicted = values(self._model.at(point), self._whole.columns)
                landmarks = Landmarks(self._whole, predicted, self._rng)
                point = self._better(point, self._redrawn(point, part, landmarks))
            if point is before:
                break
        return self._plainest(point)

    def _parts(self) -> list[frozenset[int]]:
        """The nonlinear constants of each term, and of each function."""
        tree = self._model.tree
        terms = [term for term, _ in operands(tree, op.ADD, op.SUB)]
        calls = [n for n in tree.walk() if n.children and op.BY_TOKEN[n.token].is_transcendental]
        parts = (frozenset(self._nonlinear.intersection(constants_in(n))) for n in terms + calls)
        return list(filter(None, dict.fromkeys(parts)))

    def _redrawn(
        self, point: np.ndarray, places: set[int] | frozenset[int], landmarks: Landmarks
    ) -> np.ndarray:
        if self._fit.plain.loss(point) <= self._floor:
            return point
        return self._descended(drawn(self._model, point, places, landmarks, DRAWS))

    def _descended(self, points: np.ndarray) -> np.ndarray:
        points, losses = self._fit.scored(points)
        return self._fit.minimise(points[np.argmin(losses)], STEPS, TOLERANCE)

    def _better(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        loss = self._fit.plain.loss
        return new if loss(new) < (1 - CLEARLY) * loss(old) - self._floor else old

    def _plainest(self, point: np.ndarray) -> np.ndarray:
        """Of equal fits, the one whose widths and frequencies are positive, and phases small."""
        phases = _phases(self._model)
        for place in sorted(self._nonlinear - phases):
            if point[place] < 0:
                signs = [-1 if c in (place, *phases) else 1 for c in range(len(point))]
                point = self._if_equal(point, _with(point, place, -point[place]), point * signs)
        for place in sorted(phases):
            # Half a turn changes the amplitude's sign.
            turned = (point[place] + np.pi * np.array([0, 1]) + np.pi) % (2 * np.pi) - np.pi
            trials = (self._if_equal(point, _with(point, place, phase)) for phase in turned)
            point = min(trials, key=lambda p: (np.sum(p < 0) - (p[place] < 0), abs(p[place])))
        return point

    def _if_equal(self, point: np.ndarray, *images: np.ndarray) -> np.ndarray:
        """The first of its images that fits as well, or else itself."""
        solved = self._fit.scored(np.clip(images, *self._model.bounds))[0]
        return next((image for image in solved if self._better(image, point) is image), point)


def _phases(model: Model) -> set[int]:
    """The constants that stand alone in the argument of a periodic function."""
    calls = (n for n in model.tree.walk() if n.children and op.BY_TOKEN[n.token].is_periodic)
    terms = (term for n in calls for term, _ in operands(n.children[0], op.ADD, op.SUB))
    return {int(term.value) for term in terms if term.token == op.CONSTANT}


def _with(point: np.ndarray, place: int, value: float) -> np.ndarray:
    return np.where(np.arange(len(point)) == place, value, point)
