"""Fits pairs of small formulas to noisy rows, and ranks them by their description length.

Noise defeats matching by sorting. But with one formula of the pair fixed, the fits of all others
are a few matrix products. A cheap formula is paired with many others, and a costly one with few.
"""

import functools
import heapq
import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.operators import Primitive
from gesr_jax.language.tree import Node, call, constant, frozen, values
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.prior import hypothesis_of
from gesr_jax.sources.enumeration.linear_algebra import (
    centred,
    orthogonal_parts,
    scaled_least_squares,
    unit_vectors,
)
from gesr_jax.sources.enumeration.small_formulas import (
    CHECKED_ROWS,
    SmallFormulas,
    distinct_directions,
)

LEAST_ROWS, SCREENED_ROWS = 8, 48
PAIRS_A_COST = 600_000  # for the second formulas of one cost, in each way of joining them
KEPT_A_COST, CHECKED, PROPOSED = 30, 120, 4
NODE_NATS = 1.6  # each further node allows about five times as many formulas
RATIOS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])  # of two coefficients, which a law is apt to have
RATIO_NATS = math.log(len(RATIOS))


class _Pair(NamedTuple):
    """With ADD it stands for aA + bB + c, with MUL for (aA + b)B, and with DIV for (aA + b)/B."""

    length: float  # in nats
    first: int  # the places of A and B among the small formulas
    second: int
    operator: Primitive


@np.errstate(all="ignore")
def likeliest_pairs(
    sample: Problem, substitution: ChangeOfVariables, options: Options
) -> list[Node]:
    """In the table's columns. If the target spans decades, by relative errors too."""
    sample = sample.relaxed().sample(CHECKED_ROWS, np.random.default_rng(0))
    substituted = sample.substituted(substitution)
    usable = np.flatnonzero(substituted.weights)
    rows = np.random.default_rng(0).permutation(usable)[:SCREENED_ROWS]
    if len(rows) < LEAST_ROWS:
        return []
    formulas, found = SmallFormulas(substituted.columns[:, rows], options.operators), []
    places, directions = distinct_directions(formulas.values)
    for is_relative in {False, sample.spans_decades}:
        weights = sample.error_weights(sample.target_floor if is_relative else None)
        sqrt_weights = np.sqrt(substituted.weights) * weights / sample.error_weights(None)
        pairs = _screened(formulas, places, directions, substituted.y[rows], sqrt_weights[rows])
        lengths: dict[Node, float] = {}
        for pair in heapq.nsmallest(CHECKED, pairs, key=lambda pair: pair.length):
            nodes = formulas.costs[pair.first] + formulas.costs[pair.second]
            if fit := _fitted(pair, formulas, substituted, sqrt_weights):
                length, tree = fit
                lengths[tree] = length + NODE_NATS * nodes
        # Many pairs spell one formula, and would take all the places.
        firsts: dict[Hashable, Node] = {}
        for tree in heapq.nsmallest(4 * PROPOSED, lengths, key=lengths.__getitem__):
            firsts.setdefault(hypothesis_of(tree), tree)
        found += list(firsts.values())[:PROPOSED]
    return [substitution.to_user(tree) for tree in dict.fromkeys(found)]


def _screened(
    formulas: SmallFormulas,
    places: np.ndarray,
    directions: np.ndarray,
    y: np.ndarray,
    sqrt_weights: np.ndarray,
) -> Iterator[_Pair]:
    """The best pairs of each kind. `directions` are those of the formulas at `places`."""
    squared_directions, target = directions**2, y * sqrt_weights
    for cost in np.unique(formulas.costs).tolist():
        seconds = np.flatnonzero(formulas.costs == cost)
        if (count := min(PAIRS_A_COST // len(seconds), len(places))) < len(seconds) / 8:
            return
        outputs, firsts = formulas.values[seconds], directions[:count]
        # A loss times this ranks as its description length does.
        size_penalties = np.exp(2 * NODE_NATS * formulas.costs[places[:count]] / len(y))
        for operator in (op.ADD, op.MUL, op.DIV):
            # A is multiplied by `factors`, and the other terms span the orthonormal `basis`.
            factors = sqrt_weights * (1 if operator is op.ADD else operator.apply(np, 1, outputs))
            factors = np.broadcast_to(factors, outputs.shape)
            basis = [unit_vectors(factors)]
            if operator is op.ADD:
                weighted = sqrt_weights * centred(outputs)
                basis.append(unit_vectors(orthogonal_parts(weighted, basis[0])))
            residuals = functools.reduce(orthogonal_parts, basis, target)
            # The squared norm of that product, and of what the basis leaves of it.
            left_squares = full_squares = factors**2 @ squared_directions[:count].T
            for vectors in basis:
                left_squares = left_squares - ((factors * vectors) @ firsts.T) ** 2
            explained = ((factors * residuals) @ firsts.T) ** 2 / left_squares
            losses = np.sum(residuals**2, axis=1)[:, None] - explained
            losses = np.maximum(losses, 1e-14 * target @ target)
            is_independent = left_squares > 1e-10 * full_squares
            losses = np.where(is_independent, losses * size_penalties, np.inf).ravel()
            kept = min(KEPT_A_COST, len(losses))
            for index in np.argpartition(losses, kept - 1)[:kept].tolist():
                length = len(y) / 2 * np.log(losses[index]) + NODE_NATS * cost
                if np.isfinite(length):
                    second, first = divmod(index, count)
                    yield _Pair(length, int(places[first]), int(seconds[second]), operator)


def _fitted(
    pair: _Pair, formulas: SmallFormulas, table: Problem, sqrt_weights: np.ndarray
) -> tuple[float, Node] | None:
    """Its description length, not counting the nodes, and its formula.

    The coefficients are free, or have round ratios if that is shorter.
    """
    first, second, one = formulas.tree(pair.first), formulas.tree(pair.second), frozen(1)
    if pair.operator is op.ADD:
        terms, operator, factor = [first, second, one], op.MUL, one
    else:
        terms, operator, factor = [first, one], pair.operator, second
    outputs = np.array([values(call(operator, term, factor), table.columns) for term in terms])
    design, target = outputs * sqrt_weights, table.y * sqrt_weights
    if not (fit := scaled_least_squares(design, target)):
        return None
    free, _ = fit
    ratios = RATIOS[np.abs(RATIOS - (free / free[0])[:, None]).argmin(axis=1)]
    rounded = ratios * (ratios @ design @ target) / np.sum((ratios @ design) ** 2)

    def length(coefficients: np.ndarray, free_count: int) -> float:
        loss = max(np.sum((coefficients @ design - target) ** 2) / (target @ target), 1e-30)
        constants = free_count / 2 * np.log(len(target) / loss)  # each to its standard error
        return len(target) / 2 * np.log(loss) + constants + RATIO_NATS * (len(terms) - free_count)

    # Selection would charge a round ratio for its digits, if it were left free.
    fits = [(length(free, len(terms)), free, constant), (length(rounded, 1), rounded, frozen)]
    shortest, coefficients, number = min(fits, key=lambda fit: fit[0])
    if not np.isfinite(shortest):
        return None
    others = zip(coefficients[1:] / coefficients[0], terms[1:], strict=True)
    tree = first
    for ratio, term in ((ratio, term) for ratio, term in others if ratio):
        size = number(abs(ratio))
        scaled = size if term == one else term if size == one else call(op.MUL, size, term)
        tree = call(op.ADD if ratio > 0 else op.SUB, tree, scaled)
    tree = tree if factor == one else call(operator, tree, factor)
    return shortest, call(op.MUL, constant(coefficients[0]), tree)
