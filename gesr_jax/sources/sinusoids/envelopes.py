"""The envelope of an oscillation, and fits whose errors are measured against it."""

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, quotient, values, variable
from gesr_jax.problem.knowledge.substitutions import monomial
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.refit import Rows, linear_fit, refit
from gesr_jax.sources.pursuit.greedy import median
from gesr_jax.sources.sums import scaled_term

MOST_FACTORS, LEAST_ROWS = 4, 16
PRICES = (6.0, 10.0, 14.0)  # nats: of a power, an exponential and a Gaussian
LEAST_VARIANCE = 0.05  # of the logarithms, or a precise fit would take factors that barely vary


def envelope_of(table: Problem, errors: np.ndarray) -> Node:
    """Powers, exponentials and Gaussians of the columns, by stepwise regression of log |errors|."""
    searched, sizes = table.searched_columns, np.log(np.abs(errors))
    columns, energies = table.columns[searched], np.nan_to_num(errors / np.abs(table.y).max()) ** 2
    centres = zip(searched, columns @ energies / energies.sum(), strict=True)
    centred = [call(op.SUB, variable(column), constant(centre)) for column, centre in centres]
    exponents = dict(enumerate([*centred, *(call(op.SQUARE, x) for x in centred)], len(searched)))
    exponent_values = (values(tree, table.columns) for tree in exponents.values())
    factors = np.vstack([np.log(np.abs(columns)), *exponent_values])
    if (is_finite := np.isfinite(sizes + factors.sum(axis=0))).sum() < LEAST_ROWS:
        return frozen(1)
    prices = np.repeat(PRICES, len(searched))
    # A power of a column that is far from 0, such as a year, only imitates an exponential.
    prices[: len(searched)][np.ptp(factors[: len(searched), is_finite], axis=1) < 0.2] = np.inf
    fitted = _stepwise(factors[:, is_finite], sizes[is_finite], prices)
    steps = np.where(columns.min(axis=1) > 0, 0.5, 1).tolist()
    powers = {c: round(fitted.get(p, 0) / steps[p]) * steps[p] for p, c in enumerate(searched)}
    rates = (scaled_term(fitted[p], tree) for p, tree in exponents.items() if p in fitted)
    return quotient([monomial(None, powers), *(call(op.EXP, rate) for rate in rates)], [])


def _stepwise(factors: np.ndarray, sizes: np.ndarray, prices: np.ndarray) -> dict[int, float]:
    """The coefficients of those `factors` [F, N] that pay their prices, by their places."""
    factors, sizes = factors - factors.mean(axis=1, keepdims=True), sizes - sizes.mean()

    def cost(places: list[int]) -> float:
        errors = sizes - linear_fit(factors[places], sizes) @ factors[places]
        return float(len(sizes) / 2 * np.log(errors.var() + LEAST_VARIANCE) + prices[places].sum())

    chosen: list[int] = []
    for _ in range(MOST_FACTORS):
        others = (place for place in range(len(prices)) if place not in chosen)
        longer = min(([*chosen, place] for place in others), key=cost, default=chosen)
        shorter = ([other for other in longer if other != place] for place in longer)
        if (best := min([chosen, longer, *shorter], key=cost)) == chosen:
            break
        chosen = best
    return dict(zip(chosen, linear_fit(factors[chosen], sizes).tolist(), strict=True))


def sizes_of(envelope: Node, table: Problem) -> np.ndarray:
    """[N], larger for rows of little weight. A floor keeps those beside its zeros from ruling."""
    sizes = np.abs(values(envelope, table.columns))
    weights = np.minimum(table.weights / median(table.weights), 1)
    return np.asarray((sizes + 0.01 * median(sizes)) / np.sqrt(weights))


def errors_of(tree: Node, table: Problem, sizes: np.ndarray | float) -> np.ndarray:
    return np.nan_to_num((table.y - values(tree, table.columns)) / sizes)


def robustly_fitted(tree: Node, table: Problem, sizes: np.ndarray, steps: int) -> Node:
    """By reweighting for a Cauchy loss that is too wide to be drawn to a sinusoid's crests."""
    for _ in range(2):
        errors = np.abs(errors_of(tree, table, sizes))
        weights = 1 / np.hypot(errors, 3 * median(errors) + 1e-300) / sizes
        tree = refit(tree, Rows(table.columns, table.y, weights / weights.max()), steps).tree
    return tree
