"""Finds the exact laws that join two small formulas, by sorting in place of trying each pair.

Evolution climbs from formulas that fit a little. A smooth law such as (u - 1)/log(u) has no such
parts, and approximations crowd it out. But y*log(u) is linear in u, so that once both are centred
and scaled they are the same vector, and sort next to each other. So do the two terms of a sum, once
y has been projected out of them. That covers a billion pairs for the price of a few sorts.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, values
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.measures import relative_weights
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import DataTransform, Scaling, TargetTransform, transformed
from gesr_jax.sources.enumeration.small_formulas import (
    SmallFormulas,
    centred,
    distinct_shapes,
    lengths_of,
    mixture,
    unit_vectors,
)

MATCHED_ROWS, CHECKED_ROWS = 12, 200
NEAREST = 4  # pairs of each kind that are checked on more rows
LARGEST_MISS = 1e-5  # of the target; a pair that misses by more is not exact at any precision
MOST_FOUND = 2
TRANSFORMS = tuple(TargetTransform[name] for name in ("NONE", "INVERSE", "SQUARE", "LOG", "EXP"))
ROUNDING = 1e-9  # the relative error of an exact law, unless the table has fewer digits


def pair_searches(
    sample: Problem, substitution: ChangeOfVariables, options: Options
) -> Iterator[Callable[[], list[Node]]]:
    """One for each function of y. It gives the formulas that meet the rows but for rounding."""
    sample = sample.sample(CHECKED_ROWS, np.random.default_rng(0))
    seen = sample.substituted(substitution, relative=True)
    usable = np.flatnonzero(seen.weights > 0)
    if len(usable) <= MATCHED_ROWS:
        return
    rows = np.random.default_rng(0).choice(usable, MATCHED_ROWS, replace=False)
    columns, unscaled = seen.columns[:, rows], (Scaling(),) * len(substitution.groups)
    matcher = functools.cache(lambda: _Matcher(SmallFormulas(columns, options.operators)))

    def search(target_transform: TargetTransform) -> list[Node]:
        unit = 1 if target_transform is TargetTransform.EXP else float(seen.y[rows[0]]) or 1
        scaling = Scaling(unit=unit)
        transform = DataTransform(unscaled, scaling, target_transform, substitution=substitution)
        found = [t for t in _nearest(matcher(), transform, seen, rows) if _is_exact(t, sample)]
        return sorted(dict.fromkeys(found), key=lambda tree: tree.size)[:MOST_FOUND]

    for target_transform in TRANSFORMS:
        if target_transform is TargetTransform.NONE or target_transform.value in options.operators:
            yield functools.partial(search, target_transform)


@np.errstate(all="ignore")
def _nearest(
    matcher: "_Matcher", transform: DataTransform, seen: Problem, rows: np.ndarray
) -> list[Node]:
    target = transformed(seen.y / transform.target.unit, transform.target_transform)[0]
    if not np.isfinite(target).all():
        return []
    fits = (_fitted(terms, seen.columns, target) for terms in matcher.terms(target[rows]))
    return [transform.to_user(tree, 1, 0) for tree in fits if tree]


@np.errstate(all="ignore")
def _is_exact(tree: Node, sample: Problem) -> bool:
    weights = relative_weights(sample.y, sample.rounding_floor)
    errors = (values(tree, sample.columns) - sample.y) * weights
    return bool((abs(errors) < max(ROUNDING, sample.precision)).all())


class _Matcher:
    @np.errstate(all="ignore")
    def __init__(self, formulas: SmallFormulas) -> None:
        self._formulas, self._mixture = formulas, mixture(formulas.values.shape[1])
        places, shapes = distinct_shapes(formulas.values)
        order = np.argsort(keys := np.abs(shapes @ self._mixture))
        self._places, self._shapes, self._keys = places[order], shapes[order], keys[order]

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
        rests = centred(target * factors)
        keys = np.abs(rests @ self._mixture) / lengths_of(rests)
        after = np.clip(np.searchsorted(self._keys, keys), 1, len(self._keys) - 1)
        nearest = after - (keys - self._keys[after - 1] < self._keys[after] - keys)
        shapes = self._shapes[nearest]
        # In the target's own unit, or any two spikes on one row would pass for a match.
        misses = (rests - np.einsum("ij,ij->i", rests, shapes)[:, None] * shapes) / factors
        for factor in _least(lengths_of(misses) / np.linalg.norm(target)):
            yield int(self._places[nearest[factor]]), factor

    def _summands(self, target: np.ndarray) -> Iterator[tuple[int, int]]:
        direction = unit_vectors(centred(target[None]))[0]
        along = self._shapes @ direction
        across = self._shapes - along[:, None] * direction
        lengths = lengths_of(across)
        keys = across @ self._mixture / lengths
        order = np.argsort(np.abs(keys))
        scales = (np.sign(keys) / lengths)[order]
        steps = np.diff(across[order] * scales[:, None], axis=0)
        misses = lengths_of(steps) / np.abs(np.diff(along[order] * scales))
        for pair in _least(misses):
            yield int(self._places[order[pair]]), int(self._places[order[pair + 1]])


def _fitted(terms: tuple[Node, ...], columns: np.ndarray, target: np.ndarray) -> Node | None:
    """Their best sum, without those that only rounding asks for."""
    relative = relative_weights(target, np.median(np.abs(target)))
    table = np.array([values(term, columns) * relative for term in terms])
    norms = np.linalg.norm(table, axis=1)
    if not np.isfinite(table / norms[:, None]).all():
        return None
    weights = np.linalg.lstsq(table.T / norms, target * relative)[0]
    kept = np.flatnonzero(np.abs(weights) > 1e-12 * np.abs(weights).max())
    parts = [call(op.MUL, constant(weights[index] / norms[index]), terms[index]) for index in kept]
    return functools.reduce(functools.partial(call, op.ADD), parts) if parts else None


def _least(misses: np.ndarray) -> list[int]:
    """Of those that rounding cannot tell apart, the first."""
    places = np.flatnonzero(misses < LARGEST_MISS)
    order = np.argsort(np.maximum(misses[places], 1e-13), kind="stable")
    return places[order[:NEAREST]].tolist()
