"""The posterior of `search` for a whole system, with the likelihood of its simulation.

Axes: S states, M nodes.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gesr_jax.dynamics.field import VectorField
from gesr_jax.dynamics.grid import Grid
from gesr_jax.dynamics.pool import expanded
from gesr_jax.dynamics.scatter import EXACT
from gesr_jax.dynamics.shooting import Shooting, Shot, r_factor_of_shot
from gesr_jax.dynamics.table import LEAST_NOISE
from gesr_jax.dynamics.weak_form import NOTHING
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, values, variable
from gesr_jax.problem.group_constants import GroupConstants
from gesr_jax.problem.groups import indicators
from gesr_jax.problem.problem import Problem
from gesr_jax.results.extras import with_known_values
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.frequencies import price_of_frequencies
from gesr_jax.selection.prior import hypothesis_of, prior_cost
from gesr_jax.selection.refit import Fitted, Rows

DENSE_NODES = 600  # up to here, a matrix is quicker than a banded solve for each formula
LEAST_ROWS = 100  # that count for a proposal, so that a step towards an exact law pays
Trees = tuple[Node, ...]  # what was found for each measured state, without the known terms


class ScoredSystem(NamedTuple):
    """A system that was fitted by shooting. Minus its log posterior has two parts, in nats."""

    trees: Trees
    shot: Shot
    cost_of_errors: float  # for independent errors
    cost_of_form: float  # the prior, and the Occam factors of the constants and the starts
    patterned: np.ndarray  # [measured]: the states whose errors are more than noise
    expanded: Trees

    @property
    def hypothesis(self) -> object:
        return tuple(map(hypothesis_of, self.expanded))

    def length(self, independent_share: float) -> float:
        return independent_share * self.cost_of_errors + self.cost_of_form


class SimulationEvidence(Evidence):
    """Judges one right-hand side by the errors of all the states. `problem` is its table.

    Losses are shares of the states' weighted variance. To fit formulas, it has to be `linearised`.
    """

    def __init__(self, problem: Problem, shooting: Shooting) -> None:
        super().__init__(problem)
        self._shooting, scatter = shooting, shooting.scatter
        self.scale, self.floor = math.sqrt(scatter.chi_square_at(1)), EXACT**2
        self._effective_rows = float(scatter.counts.sum())
        self._expected_loss = self._effective_rows / self.scale**2 * (scatter.kind == "sigma")
        # The width of an offset's prior. A derivative's mean is near 0 whenever the motion returns.
        self.mean = math.sqrt(np.mean(problem.y**2))

    @property
    def effective_rows(self) -> float:
        return self._effective_rows

    def noise(self, fitted: Fitted) -> float:
        if self.is_exact(fitted.loss):
            return self.floor / 100
        return max(fitted.loss, self._expected_loss) / self.effective_rows

    def negligible(self, fitted: Fitted) -> float:
        return (1e-2 if self.is_exact(fitted.loss) else 1e-4) * self.noise(fitted)

    def linearised(
        self, shot: Shot, state: int, tree: Node, span: slice, share: float, is_for_many: bool
    ) -> "SimulationEvidence":
        """For formulas near `tree`, which has the constants `span` in the equation of `state`.

        A change in the right-hand side forces each link, by the trapezoidal rule. The starts
        and the other equations' constants follow, so a formula costs no integration to judge.
        """
        grid, problem = self._shooting.grid, self.problem
        near = SimulationEvidence(problem, self._shooting)
        halves = grid.spans[:, None] / 2 / grid.sizes[state]
        of_before = (halves * shot.links.transitions[:, :, state])[1:, :, None]
        others = np.delete(shot.residuals[:, :-1], span, axis=1)
        basis = np.linalg.qr(others / (np.abs(others).max(axis=0) + 1e-300))[0]

        def remaining(residuals: np.ndarray) -> np.ndarray:
            return np.asarray(residuals - basis @ (basis.T @ residuals)) / self.scale

        def response(rates: np.ndarray) -> np.ndarray:
            if not rates.size:
                return np.zeros((0, len(basis)))
            each = np.atleast_2d(rates).T
            forcing = np.zeros((*shot.links.defects.shape, each.shape[1]))
            forcing[1:] = of_before * each[:-1, None]
            forcing[:, state] += halves * each
            return remaining(shot.smoother.solve(forcing)[1]).T.reshape(*rates.shape[:-1], -1)

        known = np.outer(list(problem.knowledge.known.values()), np.ones(len(grid.t)))
        groups = indicators(grid.trajectories, len(problem.group_labels))
        columns = np.vstack([shot.nodes, grid.controls[0], known, groups])
        target = response(values(tree, columns)) - remaining(shot.residuals[:, -1])
        near.rows = Rows(columns, target, np.ones(len(grid.t)), linear_map=response)
        if is_for_many and len(grid.t) <= DENSE_NODES:
            matrix = np.vstack([response(np.eye(len(grid.t))), target]).T
            matrix = np.asarray(np.linalg.qr(matrix, mode="r"))
            dense = np.ascontiguousarray(matrix[:, :-1].T)
            near.rows = near.rows._replace(y=matrix[:, -1], linear_map=lambda rates: rates @ dense)
        rows = self._effective_rows
        near._effective_rows = min(max(share * rows, LEAST_ROWS), rows)
        return near


@dataclasses.dataclass(frozen=True)
class SystemForm:
    """What all candidates share: each equation's table and known terms, and the velocities."""

    problems: tuple[Problem, ...]
    known: tuple[Node, ...]
    grid: Grid

    @property
    def first(self) -> int:
        """The state of the first equation that is searched for."""
        return len(self.grid.sizes) - len(self.problems)

    def by_trajectory(self, trajectories: np.ndarray) -> "SystemForm":
        """For constants that may differ. `trajectories` gives that of each row of the tables."""
        groups = {"groups": trajectories, "group_labels": self.grid.labels}
        problems = (dataclasses.replace(p, **groups).with_indicators() for p in self.problems)  # type: ignore[arg-type]
        return dataclasses.replace(self, problems=tuple(problems))

    def size(self, tree: Node) -> int:
        """A constant that differs by trajectory counts as one node."""
        return _in_one_trajectory(tree, self.problems[0]).size

    def field(self, trees: Trees, is_precise: bool = False) -> VectorField:
        whole = [variable(self.first + state) for state in range(self.first)]
        equations = zip(trees, self.known, places(trees), self.problems, strict=True)
        for tree, known, span, problem in equations:
            tree = tree.with_free_values(range(span.start, span.stop))
            tree = tree if known == NOTHING else call(op.ADD, known, tree)
            whole.append(with_known_values(tree, problem))
        constants = np.array([value for tree in trees for value in tree.free_values()])
        return VectorField(whole, constants, self.grid, is_precise=is_precise)


class Posterior:
    def __init__(self, form: SystemForm, shooting: Shooting) -> None:
        self.form, self.shooting = form, shooting
        self._evidences = [SimulationEvidence(problem, shooting) for problem in form.problems]

    def scored(self, trees: Trees, shot: Shot) -> ScoredSystem:
        """`shot` holds the constants that were fitted for `trees`."""
        scatter, errors = self.shooting.scatter, self.shooting.errors(shot)
        patterned, scale = scatter.patterned(errors), self._evidences[0].scale
        # Smooth errors as small as an integrator's could pass for small terms.
        cost = scatter.cost(errors, LEAST_NOISE if patterned.any() else EXACT)
        r_factor, loss = r_factor_of_shot(shot) / scale, shot.loss / scale**2
        fitted, form = [], shot.smoother.log_determinant
        # The determinant of the Occam factor is the product of those of these diagonal blocks.
        for tree, span, evidence in zip(trees, places(trees), self._evidences, strict=True):
            fitted.append(tree.with_free_values(shot.constants[span]))
            block = np.pad(r_factor[span, span], (0, 1))
            form += evidence.length(fitted[-1], loss, block) - evidence.cost_of_errors(loss)[0]
            if not evidence.is_exact(loss):
                if self.form.grid.is_short:  # some sinusoid fits any few samples
                    form += price_of_frequencies(fitted[-1], evidence.problem.columns)
                state = self.form.first + len(fitted) - 1
                form -= _saving_per_capita(fitted[-1], state, evidence.problem)
        multiplied_out = tuple(map(expanded, fitted, self.form.problems))
        return ScoredSystem(tuple(fitted), shot, cost, form, patterned, multiplied_out)

    def linearised(
        self, system: ScoredSystem, index: int, share: float = 1, is_for_many: bool = False
    ) -> SimulationEvidence:
        """For other right-hand sides in place of one of its own."""
        state, span = self.form.first + index, places(system.trees)[index]
        evidence, tree = self._evidences[index], system.trees[index]
        return evidence.linearised(system.shot, state, tree, span, share, is_for_many)


def _saving_per_capita(tree: Node, state: int, problem: Problem) -> float:
    """The law of an amount is as likely to give its relative rate, f/x, as the rate f itself."""
    if problem.knowledge.prior == "uniform" or problem.columns[state].min() <= 0:
        return 0.0
    tree, plain = _in_one_trajectory(tree, problem), dataclasses.replace(problem, group_labels=())
    relative = expanded(call(op.DIV, tree, variable(state)), plain)
    at_zero = problem.columns[:, :1].copy()
    at_zero[state] *= 1e-9
    vanishes = abs(values(tree, at_zero)[0]) < 1e-6 * np.abs(problem.y).max()
    costs = (prior_cost(form, len(problem.names)) for form in (tree, relative))
    return float(np.logaddexp(0, next(costs) - next(costs) if vanishes else -np.inf) - math.log(2))


def _in_one_trajectory(tree: Node, problem: Problem) -> Node:
    return GroupConstants.of(problem).instance(tree, 0) if problem.group_labels else tree


def places(trees: Sequence[Node]) -> list[slice]:
    """Of each one's free constants among all."""
    ends = np.cumsum([0, *(len(tree.free_values()) for tree in trees)]).tolist()
    return list(map(slice, ends, ends[1:]))
