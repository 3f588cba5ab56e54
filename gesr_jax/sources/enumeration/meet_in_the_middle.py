"""Finds the exact laws that join two small formulas, by sorting in place of trying each pair.

Evolution improves on formulas that fit a little. A smooth law such as (u - 1)/log(u) has no such
parts, and approximations crowd it out. But y*log(u) is linear in u, so that once both are centred
and scaled they are the same vector, and sort next to each other. So do the two terms of a sum, once
y has been projected out of them. That covers a billion pairs for the price of a few sorts.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, sum_of, values
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.measures import relative_weights
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import DataTransform, Scaling, TargetTransform, transformed
from gesr_jax.sources.enumeration.linear_algebra import (
    centred,
    norms_of,
    scaled_least_squares,
    unit_vectors,
)
from gesr_jax.sources.enumeration.small_formulas import (
    CHECKED_ROWS,
    SmallFormulas,
    distinct_directions,
    random_projection,
)

MATCHED_ROWS = 12
NEAREST = 4  # pairs of each kind that are checked on more rows
LARGEST_RESIDUAL = 1e-5  # of the target; a pair that leaves more is not exact at any precision
MOST_FOUND = 2
TRANSFORMS = tuple(TargetTransform[name] for name in ("NONE", "INVERSE", "SQUARE", "LOG", "EXP"))
ROUNDING = 1e-9  # the relative error of an exact law, unless the table has fewer digits


def pair_searches(
    sample: Problem, substitution: ChangeOfVariables, options: Options
) -> Iterator[Callable[[], list[Node]]]:
    """One for each function of y. It gives the formulas that meet the rows but for rounding."""
    sample = sample.sample(CHECKED_ROWS, np.random.default_rng(0))
    substituted = sample.substituted(substitution, relative=True)
    usable = np.flatnonzero(substituted.weights > 0)
    if len(usable) <= MATCHED_ROWS:
        return
    rows = np.random.default_rng(0).choice(usable, MATCHED_ROWS, replace=False)
    columns, unscaled = substituted.columns[:, rows], (Scaling(),) * len(substitution.groups)
    matcher = functools.cache(lambda: _Matcher(SmallFormulas(columns, options.operators)))

    def search(target_transform: TargetTransform) -> list[Node]:
        unit = 1 if target_transform is TargetTransform.EXP else float(substituted.y[rows[0]]) or 1
        scaling = Scaling(unit=unit)
        transform = DataTransform(unscaled, scaling, target_transform, substitution=substitution)
        nearest = _nearest(matcher(), transform, substituted, rows)
        found = [tree for tree in nearest if _is_exact(tree, sample)]
        return sorted(dict.fromkeys(found), key=lambda tree: tree.size)[:MOST_FOUND]

    for target_transform in TRANSFORMS:
        if target_transform is TargetTransform.NONE or target_transform.value in options.operators:
            yield functools.partial(search, target_transform)


@np.errstate(all="ignore")
def _nearest(
    matcher: "_Matcher", transform: DataTransform, substituted: Problem, rows: np.ndarray
) -> list[Node]:
    target = transformed(substituted.y / transform.target.unit, transform.target_transform)[0]
    if not np.isfinite(target).all():
        return []
    fits = (_fitted(terms, substituted.columns, target) for terms in matcher.terms(target[rows]))
    return [transform.to_user(tree, 1, 0) for tree in fits if tree]


@np.errstate(all="ignore")
def _is_exact(tree: Node, sample: Problem) -> bool:
    weights = relative_weights(sample.y, sample.rounding_floor)
    errors = (values(tree, sample.columns) - sample.y) * weights
    return bool((abs(errors) < max(ROUNDING, sample.precision)).all())


class _Matcher:
    """Keeps the formulas sorted by a random projection of their centred unit vectors."""

    @np.errstate(all="ignore")
    def __init__(self, formulas: SmallFormulas) -> None:
        self._formulas = formulas
        self._projection = random_projection(formulas.values.shape[1])
        places, directions = distinct_directions(formulas.values)
        order = np.argsort(keys := np.abs(directions @ self._projection))
        self._places, self._directions, self._keys = places[order], directions[order], keys[order]

    def terms(self, target: np.ndarray) -> Iterator[tuple[Node, ...]]:
        """Of which the target may be a sum: A, B and 1; A*B and B; or A/B and 1/B."""
        if len(self._places) < 2:
            return
        tree, outputs, one = self._formulas.tree, self._formulas.values, constant(1)
        for a, b in self._summands(target):
            yield tree(a), tree(b), one
        for operator, factors in ((op.MUL, 1 / outputs), (op.DIV, outputs)):
            for a, b in self._linear_in(target, factors):
                yield call(operator, tree(a), tree(b)), call(operator, one, tree(b))

    def _linear_in(self, target: np.ndarray, factors: np.ndarray) -> Iterator[tuple[int, int]]:
        """The places of a formula, and of a factor that makes the target nearly linear in it."""
        products = centred(target * factors)
        keys = np.abs(products @ self._projection) / norms_of(products)
        after = np.clip(np.searchsorted(self._keys, keys), 1, len(self._keys) - 1)
        nearest = after - (keys - self._keys[after - 1] < self._keys[after] - keys)
        directions = self._directions[nearest]
        # In the target's own unit, or any two spikes on one row would pass for a match.
        along = np.einsum("ij,ij->i", products, directions)
        residuals = (products - along[:, None] * directions) / factors
        for factor in _smallest(norms_of(residuals) / np.linalg.norm(target)):
            yield int(self._places[nearest[factor]]), factor

    def _summands(self, target: np.ndarray) -> Iterator[tuple[int, int]]:
        """The places of two formulas that are parallel once the target is projected out."""
        axis = unit_vectors(centred(target[None]))[0]
        along = self._directions @ axis
        across = self._directions - along[:, None] * axis
        norms = norms_of(across)
        keys = across @ self._projection / norms
        order = np.argsort(np.abs(keys))
        scales = (np.sign(keys) / norms)[order]
        differences = np.diff(across[order] * scales[:, None], axis=0)
        residuals = norms_of(differences) / np.abs(np.diff(along[order] * scales))
        for pair in _smallest(residuals):
            yield int(self._places[order[pair]]), int(self._places[order[pair + 1]])


def _fitted(terms: tuple[Node, ...], columns: np.ndarray, target: np.ndarray) -> Node | None:
    """Their best sum, without those that only rounding asks for."""
    relative = relative_weights(target, np.median(np.abs(target)))
    table = np.array([values(term, columns) * relative for term in terms])
    if not (fit := scaled_least_squares(table, target * relative)):
        return None
    coefficients, contributions = fit
    kept = np.flatnonzero(contributions > 1e-12 * contributions.max())
    parts = [call(op.MUL, constant(coefficients[index]), terms[index]) for index in kept]
    return sum_of(parts) if parts else None


def _smallest(residuals: np.ndarray) -> list[int]:
    """Their places. Of those that rounding cannot tell apart, the first are taken."""
    places = np.flatnonzero(residuals < LARGEST_RESIDUAL)
    order = np.argsort(np.maximum(residuals[places], 1e-13), kind="stable")
    return places[order[:NEAREST]].tolist()
