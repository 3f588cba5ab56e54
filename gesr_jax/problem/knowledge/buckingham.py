"""A table as dimensionless groups (Buckingham's pi theorem).

Any function of the groups, times one product with the target's dimension, is consistent, and every
consistent law has that form. So a search of the groups needs no unit check, and has fewer columns.
"""

import math
from fractions import Fraction

import numpy as np

from gesr_jax.problem.knowledge import substitutions
from gesr_jax.problem.knowledge.dimensions import Dimensions
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression, Product
from gesr_jax.problem.problem import Problem

DRAWS, MOST_GROUPS = 200, 10


def dimensionless_groups(sample: Problem, dimensions: Dimensions) -> list[ChangeOfVariables]:
    """The simplest choices of shared columns, first those that are defined on the most rows."""
    if dimensions.lacking():
        return []
    rng, powers = np.random.default_rng(0), dimensions.powers[:-1]
    usable = [column for column in range(len(powers)) if sample.columns[column].any()]
    rated = []
    for shared in {_independent(powers, rng.permutation(usable).tolist()) for _ in range(DRAWS)}:
        change = _substitution(sample, dimensions, shared, [c for c in usable if c not in shared])
        if change and (rows := np.count_nonzero(sample.substituted(change).weights > 0)):
            products = (change.prefactor, *change.groups)
            weight = sum(abs(p) + p % 1 * 4 for product in products for _, p in product.powers)
            rated.append((-round(rows / sample.rows, 1), weight, shared, change))
    count = substitutions.MOST_SUBSTITUTIONS
    best = [entry[-1] for entry in sorted(rated) if entry[0] == min(rated)[0]][:count]
    # Every second one also offers the others' groups, one of which the law may use whole.
    others = sorted({g for change in best for g in change.groups}, key=lambda g: (len(g.powers), g))
    repeated = enumerate((best * count)[:count])
    return [_widened(change, others, rng) if index % 2 else change for index, change in repeated]


def _independent(powers: np.ndarray, order: list[int]) -> tuple[int, ...]:
    chosen: list[int] = []
    for column in order if powers.size else ():
        rank = len(chosen)
        if rank < powers.shape[1] and np.linalg.matrix_rank(powers[[*chosen, column]]) > rank:
            chosen.append(column)
    return tuple(sorted(chosen))


def _substitution(
    sample: Problem, dimensions: Dimensions, shared: tuple[int, ...], others: list[int]
) -> ChangeOfVariables | None:
    def exponents(row: int) -> list[Fraction] | None:
        given, wanted = dimensions.powers[list(shared)].T, dimensions.powers[row]
        solved = np.linalg.lstsq(given, wanted)[0] if shared else np.zeros(0)
        if not np.allclose(given @ solved, wanted):
            return None
        return [Fraction(exponent).limit_denominator(60) for exponent in solved.tolist()]

    def product(powers: dict[int, Fraction], per: float = 1.0) -> Product:
        kept = tuple((column, float(power)) for column, power in powers.items() if power)
        factor = math.prod(float(dimensions.sizes[c]) ** p for c, p in kept) / per
        return Product(kept, 1.0 if math.isclose(factor, 1, rel_tol=1e-12) else factor)

    if (wanted := exponents(-1)) is None:
        return None
    groups = []
    for column in others:
        solution = exponents(column) or []
        # Whole powers read better, but an even one would lose a column's sign.
        is_positive = sample.columns[column].min() >= 0
        whole = math.lcm(*(e.denominator for e in solution)) if is_positive else 1
        below = {other: -e * whole for other, e in zip(shared, solution, strict=True)}
        groups.append(product({column: Fraction(whole)} | below))
    prefactor = product(dict(zip(shared, wanted, strict=True)), float(dimensions.sizes[-1]))
    return ChangeOfVariables(tuple(groups) or (Product(()),), prefactor)


def _widened(
    substitution: ChangeOfVariables, others: list[Product | Expression], rng: np.random.Generator
) -> ChangeOfVariables:
    def columns(group: Product | Expression) -> frozenset[int]:
        return frozenset(column for column, _ in group.powers)

    taken = set(map(columns, substitution.groups))
    new = list({columns(group): group for group in others if columns(group) not in taken}.values())
    count = max(0, min(MOST_GROUPS - len(substitution.groups), len(substitution.groups), len(new)))
    drawn = rng.choice(len(new), count, replace=False).tolist() if count else []
    groups = (*substitution.groups, *(new[index] for index in drawn))
    return ChangeOfVariables(groups, substitution.prefactor)
