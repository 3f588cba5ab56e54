"""The envelope of an oscillation, and fits whose errors are measured against it."""

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, values, variable
from gesr_jax.problem.knowledge.substitutions import monomial
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.refit import Rows, linear_fit, refit
from gesr_jax.sources.pursuit.greedy import median

MOST_FACTORS = 4
POWER_PRICE, EXPONENTIAL_PRICE = 6, 10  # nats
LEAST_VARIANCE = 0.05  # of the logarithms, or a precise fit would take factors that barely vary


def envelope_of(table: Problem, errors: np.ndarray) -> Node:
    """Powers and exponentials of the columns, by stepwise regression of the errors' logarithms."""
    searched, sizes = table.searched_columns, np.log(np.abs(errors))
    columns = table.columns[searched]
    factors = np.vstack([np.log(np.abs(columns)), columns, np.ones(table.rows)])
    if (is_finite := np.isfinite(sizes + factors.sum(axis=0))).mean() < 1 / 3:
        return frozen(1)
    factors, sizes, chosen = factors[:, is_finite], sizes[is_finite], [-1]
    prices = np.repeat([POWER_PRICE, EXPONENTIAL_PRICE], len(searched))

    def cost(places: list[int]) -> float:
        variance = np.var(sizes - linear_fit(factors[places], sizes) @ factors[places])
        return float(len(sizes) / 2 * np.log(variance + LEAST_VARIANCE) + prices[places[1:]].sum())

    for _ in range(MOST_FACTORS):
        longer = min(([*chosen, place] for place in range(len(prices))), key=cost)
        shorter = ([other for other in longer if other != place] for place in longer[1:])
        if (best := min([longer, *shorter], key=cost)) == chosen:
            break
        chosen = best
    fitted = dict(zip(chosen, linear_fit(factors[chosen], sizes).tolist(), strict=True))
    steps = np.where(columns.min(axis=1) > 0, 0.5, 1).tolist()
    powers = {c: round(fitted.get(p, 0) / steps[p]) * steps[p] for p, c in enumerate(searched)}
    envelope = monomial(None, powers)
    for place, column in enumerate(searched, len(searched)):
        if place in fitted:
            exponent = call(op.MUL, constant(fitted[place]), variable(column))
            envelope = call(op.MUL, envelope, call(op.EXP, exponent))
    return envelope


def sizes_of(envelope: Node, table: Problem) -> np.ndarray:
    """[N], with a floor that keeps the rows beside its zeros from ruling a fit."""
    sizes = np.abs(values(envelope, table.columns))
    return np.asarray(sizes + 0.01 * median(sizes))


def errors_of(tree: Node, table: Problem, sizes: np.ndarray) -> np.ndarray:
    return np.nan_to_num((table.y - values(tree, table.columns)) / sizes)


def robustly_fitted(tree: Node, table: Problem, sizes: np.ndarray, steps: int) -> Node:
    """By reweighting for a Cauchy loss that is too wide to be drawn to a sinusoid's crests."""
    for _ in range(2):
        errors = np.abs(errors_of(tree, table, sizes))
        weights = 1 / np.hypot(errors, 3 * median(errors) + 1e-300) / sizes
        tree = refit(tree, Rows(table.columns, table.y, weights / weights.max()), steps).tree
    return tree
