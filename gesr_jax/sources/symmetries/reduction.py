"""Rewrites a table in fewer columns, as units would, but by the symmetries of its own rows.

Each symmetry removes one column. It is kept if a surrogate then explains the rows better, and that
closer surrogate shows the next symmetry more plainly.
"""

import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, values, variable
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression, product_of
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.symmetries.gaussian_process import Gradients, gradients_of
from gesr_jax.sources.symmetries.relations import Symmetry, symmetries_of

MOST_ROWS = 160  # a surrogate costs the cube of its rows
TRIES = 4  # symmetries in a row that may be refuted
TOLERANCE = 8.0  # a misfit up to this many times the surrogate's error may be that error's doing
CLOSE = 1e-4  # of a surrogate's spread; below it, rounding decides which of two is the closer
SLACK = 0.05  # nats a row that a true symmetry may lose by chance
# Shares of the target's spread that a surrogate may miss: the first one, and one that is believed.
UNUSABLE, TRUSTED = 0.7, 0.1

Powers = dict[Node, float]


class _Reduction(NamedTuple):
    """y is `prefactor` times a function of the `groups`."""

    groups: list[Powers]
    prefactor: Powers

    def table(self, columns: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        groups = np.array([values(product_of(group), columns) for group in self.groups])
        return groups, y / values(product_of(self.prefactor), columns)

    def substitution(self) -> ChangeOfVariables:
        prefactor, steps = self.prefactor, sorted(np.arange(-3, 3.5, 0.5).tolist(), key=abs)
        for group in self.groups:
            prefactor = min((_times(prefactor, group, step) for step in steps), key=_complexity)
        groups = tuple(Expression(product_of(group)) for group in self.groups)
        return ChangeOfVariables(groups, Expression(product_of(prefactor)))


def reductions(
    sample: Problem, options: Options, fitted: list[Any], least_rows: int = 30
) -> Iterator[ChangeOfVariables | None]:
    """The furthest reduction so far, after each surrogate, so that the work comes in slices.

    The surrogates are added to `fitted`. Those that it has from an earlier call cost nothing.
    """
    calls = itertools.count()

    @np.errstate(all="ignore")
    def surrogate(reduction: _Reduction, logarithmic: bool) -> Gradients | None:
        if (index := next(calls)) == len(fitted):
            groups, rest = reduction.table(columns, y)
            gradients = gradients_of(groups, rest, logarithmic)
            fitted.append(gradients and gradients.stored())
        return fitted[index] and Gradients.restored(fitted[index])

    # A row that stands twice would predict itself when left out, and understate the error.
    distinct = np.sort(np.unique(sample.columns, axis=1, return_index=True)[1])
    rows, varying = distinct[sample.y[distinct] != 0], sample.searched_columns
    # At random, since every tenth row of a grid may have one value in a column.
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])
    columns, y = sample.columns[:, rows], sample.y[rows]
    if len(y) < least_rows:
        return
    current, substitution = _Reduction([{variable(column): 1} for column in varying], {}), None
    spread = min(float(np.log(np.abs(y)).std()), 1)
    forms = (False, True) if (y > 0).all() or (y < 0).all() else (False,)
    fits = {form: fit for form in forms if (fit := surrogate(current, form))}
    if not fits:
        return
    logarithmic, gradients = min(fits.items(), key=lambda pair: pair[1].log_loss)
    is_usable = gradients.error < UNUSABLE * spread
    untried = _next_reductions(current, columns, y, gradients) if is_usable else []
    while True:
        is_trusted = gradients.error < TRUSTED * spread
        if is_trusted and current.substitution().uses_only(options.operators):
            substitution = current.substitution()
        yield substitution
        if not untried:
            return
        reduced = untried.pop(0)
        refitted = surrogate(reduced, logarithmic)
        is_as_likely = refitted and refitted.log_loss < gradients.log_loss + SLACK
        if refitted and (is_as_likely or refitted.error < CLOSE * gradients.spread):
            current, gradients = reduced, refitted
            untried = _next_reductions(current, columns, y, gradients)


@np.errstate(all="ignore")
def _next_reductions(
    current: _Reduction, columns: np.ndarray, y: np.ndarray, gradients: Gradients
) -> list[_Reduction]:
    if len(current.groups) == 1:
        return []
    limit = TOLERANCE * max(gradients.error, CLOSE * gradients.spread)
    symmetries = symmetries_of(current.table(columns, y)[0], gradients)
    found = [symmetry for symmetry in symmetries if symmetry.misfit < limit]
    # A rough surrogate overlooks weak columns, so doing without one comes last.
    likeliest: dict[Hashable, Symmetry] = {}
    for symmetry in sorted(found, key=lambda symmetry: symmetry.misfit / symmetry.effect):
        likeliest.setdefault((symmetry.kind, symmetry.involved), symmetry)
    tried = list(dict.fromkeys([*list(likeliest.values())[:TRIES], *sorted(found)[:1]]))
    # Once a and b are divided by c, a - b is lost. But (a - b)/c can still be found after a - b.
    sums = [symmetry.involved for symmetry in tried if symmetry.kind == "sum"]
    tried.sort(key=lambda s: s.kind == "product" and any(part < s.involved for part in sums))
    return [_without(current, symmetry, columns) for symmetry in tried]


def _without(current: _Reduction, symmetry: Symmetry, columns: np.ndarray) -> _Reduction:
    removed, groups = current.groups[symmetry.column], list(current.groups)
    for partner, weight in symmetry.partners:
        if symmetry.kind == "product":
            product = _times(groups[partner], removed, weight)
            groups[partner] = _with_whole_exponents(product, columns)
        else:
            terms = [product_of(groups[partner]), product_of(removed)]
            terms = terms if symmetry.kind == "sum" else [call(op.SQUARE, term) for term in terms]
            groups[partner] = {call(op.ADD if weight > 0 else op.SUB, *terms): 1}
    del groups[symmetry.column]
    return _Reduction(groups, _times(current.prefactor, removed, symmetry.power))


def _times(first: Powers, second: Powers, power: float) -> Powers:
    powers = {base: first.get(base, 0) + power * second.get(base, 0) for base in first | second}
    return {base: exponent for base, exponent in powers.items() if exponent}


def _with_whole_exponents(group: Powers, columns: np.ndarray) -> Powers:
    """Its power with the least whole exponents, unless that would lose a sign."""
    doubled = [2 * exponent for exponent in group.values()]
    if any(e % 1 for e in doubled) or any((values(base, columns) < 0).any() for base in group):
        return group
    divisor = math.gcd(*map(int, doubled))
    return {base: 2 * exponent / divisor for base, exponent in group.items()}


def _complexity(powers: Powers) -> float:
    return sum(base.size + abs(power) / 2 + 8 * (power % 1) for base, power in powers.items())
