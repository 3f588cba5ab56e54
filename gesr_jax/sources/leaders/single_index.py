"""Finds the one combination of the columns that a law turns on, from formulas that only imitate it.

On noisy rows, evolution soon has `a*b/c/((a*b*(1/c + 1/d) + 4.9)**3 + 13.9)`. Its outer function
is wrong, but it shows that y is a product of powers times some function of `a*b*(1/c + 1/d)`.
That is a single-index model, and a function of one variable can be searched exhaustively.
"""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gesr_jax.algebra.limits import with_round_numbers
from gesr_jax.algebra.normal_form import Sum
from gesr_jax.algebra.simplification import normal_forms, to_tree
from gesr_jax.language.tree import Node, values, variable
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression, monomial
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.evidence import Evidence
from gesr_jax.sources.base import IDLE, Proposal, SearchState, Source, Steps, at_doublings
from gesr_jax.sources.leaders.reading import factors_in
from gesr_jax.sources.symmetries import SymmetryDetection, keeps_units

ROWS_A_DEGREE, MOST_DEGREE = 5, 16  # of the polynomial that stands for the unknown function
STEP = 1e-5  # of a finite difference, in the logarithm of a column


@dataclasses.dataclass(frozen=True, kw_only=True)
class SingleIndex(Source):
    """Looks at evolution's leaders whenever the evaluations have doubled."""

    name, waits_for = "single index", ("symmetry detection",)
    after: int = 400_000
    rows: int = 200
    screened: int = 40  # of the leaders
    read: int = 8  # of those, the likeliest
    most_loss: float = 0.01  # of the variance, and of what the prefactor alone leaves
    slack: float = 1.3  # the factor by which an index may fit worse than the closest leader

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        return SymmetryDetection().why_skipped(problem, options)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        while len(search.problem.searched_columns) > 1:
            found = self._found(search) if at_doublings(search, memory) else None
            yield Proposal(reformulation=found) if found else IDLE
        return None

    @np.errstate(all="ignore")
    def _found(self, search: SearchState) -> ChangeOfVariables | None:
        table = search.sample(self.rows, np.random.default_rng(search.options.seed))
        evidence = Evidence(table, table.rounding_floor if table.spans_decades else None)
        fits = [evidence.fit(tree, steps=2) for tree in search.leaders()[: self.screened]]
        fits.sort(key=lambda fitted: evidence.length(fitted.tree, fitted.loss))
        losses = (f.loss / max(table.rows - len(f.tree.free_values()), 1) for f in fits)
        ceiling = min(self.slack * table.rows * min(losses, default=0), self.most_loss)
        if any(_loss(known, evidence) < ceiling for known in search.single_variables()[:1]):
            return None
        leaders = [fitted.tree for fitted in fits[: self.read] if fitted.loss < self.most_loss]
        changes = dict.fromkeys(change for tree in leaders for change in _changes(tree, evidence))
        usable = (c for c in changes if c.uses_only(search.options.operators))
        fitting = (c for c in usable if _loss(c, evidence) < ceiling and keeps_units(c, table))
        needed = (c for c in fitting if _loss(c, evidence) < self.most_loss * _loss(c, evidence, 0))
        return min(needed, key=lambda change: change.to_user(variable(0)).size, default=None)


def _changes(leader: Node, evidence: Evidence) -> Iterator[ChangeOfVariables]:
    """By each index that it holds."""
    columns = evidence.problem.columns
    forms = normal_forms(leader, columns)[:1]
    inner = (argument for form in forms for b, _ in factors_in(form) for argument in b.arguments)
    for index in dict.fromkeys(tree for argument in inner for tree in _indices(argument)):
        if len(index.columns()) > 1 and not index.free_values():
            with contextlib.suppress(np.linalg.LinAlgError):
                prefactor = _prefactor(leader, index, evidence)
                yield ChangeOfVariables((Expression(index),), Expression(prefactor))


def _indices(total: Sum) -> Iterator[Node]:
    """The sum without its constant and its scale, and each term at its lowest power."""
    terms = tuple(term for term in total if term[0])
    if len(terms) > 1:
        yield to_tree(
            with_round_numbers(tuple((product, c / abs(terms[0][1])) for product, c in terms))
        )
    for product, _ in terms:
        least = min(abs(exponent) for _, exponent in product)
        lowest = tuple((base, exponent / least) for base, exponent in product)
        yield to_tree(with_round_numbers(((lowest, 1.0),)))


def _prefactor(leader: Node, index: Node, evidence: Evidence) -> Node:
    """The product of powers without which the leader's gradient is parallel to that of `index`."""
    columns, used = evidence.problem.columns, leader.columns()
    weights = evidence.rows.sqrt_weights
    directions = _gradients(index, columns, used)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    across = np.eye(len(used)) - directions[:, :, None] * directions[:, None]  # [N, D, D]
    design = across * (weights * values(leader, columns))[:, None, None]
    target = np.einsum("nij,nj,n->ni", across, _gradients(leader, columns, used), weights)
    design, target = np.nan_to_num(design.reshape(-1, len(used))), np.nan_to_num(target.ravel())
    powers, _, rank, _ = np.linalg.lstsq(design, target, rcond=1e-6)
    if rank < len(used):  # the index is a product too, so one of its columns can be left out
        exponents = np.linalg.svd(design, full_matrices=False)[2][-1]
        weakest = np.argmin(np.where(np.abs(exponents) > 0.01, np.abs(exponents), np.inf))
        powers -= powers[weakest] / exponents[weakest] * exponents
    steps = np.where(columns[used].min(axis=1) > 0, 0.5, 1)
    powers = np.round(np.nan_to_num(powers) / steps) * steps
    return monomial(None, dict(zip(used, powers.tolist(), strict=True)))


def _gradients(tree: Node, columns: np.ndarray, used: list[int]) -> np.ndarray:
    """[N, D], in the logarithms of the `used` columns."""
    shifts = STEP * np.eye(len(columns))[used, :, None]
    changes = (values(tree, columns * (1 + s)) - values(tree, columns * (1 - s)) for s in shifts)
    return np.column_stack(list(changes)) / (2 * STEP)


def _loss(change: ChangeOfVariables, evidence: Evidence, most_degree: int = MOST_DEGREE) -> float:
    """That to be expected on new rows, with a polynomial in place of the unknown function."""
    columns, y, sqrt_weights, *_ = evidence.rows
    (index,) = change.group_values(columns)
    has_one_sign = index.min() > 0 or index.max() < 0
    index = np.log(np.abs(index)) if has_one_sign else np.arcsinh(index / np.median(np.abs(index)))
    degree = min(len(y) // ROWS_A_DEGREE, most_degree)
    design = np.polynomial.chebyshev.chebvander(
        2 * (index - index.min()) / np.ptp(index) - 1, degree
    )
    design *= (sqrt_weights * values(change.prefactor.tree(), columns))[:, None]
    if not np.isfinite(design).all():
        return math.inf
    errors = design @ np.linalg.lstsq(design, sqrt_weights * y)[0] - sqrt_weights * y
    return float(errors @ errors * len(y) / (len(y) - degree - 1))
