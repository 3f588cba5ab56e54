"""Fits pairs of small formulas to noisy rows, and ranks them by their description length.

Noise defeats matching by sorting. But with one formula of the pair fixed, the fits of all others
are a few matrix products. A cheap formula is paired with many others, and a costly one with few.
"""

import functools
import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.operators import Primitive
from gesr_jax.language.tree import Node, call, constant, values
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.enumeration.small_formulas import (
    SmallFormulas,
    centred,
    distinct_shapes,
    unit_vectors,
)

LEAST_ROWS, SCREENED_ROWS, CHECKED_ROWS = 8, 48, 200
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
    seen = sample.substituted(substitution)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(seen.weights))[:SCREENED_ROWS]
    if len(rows) < LEAST_ROWS:
        return []
    formulas, found = SmallFormulas(seen.columns[:, rows], options.operators), []
    places, shapes = distinct_shapes(formulas.values)
    for is_relative in {False, sample.spans_decades}:
        errors = sample.error_weights(sample.target_floor if is_relative else None)
        roots = np.sqrt(seen.weights) * errors / sample.error_weights(None)
        pairs = _screened(formulas, places, shapes, seen.y[rows], roots[rows])
        lengths: dict[Node, float] = {}
        for pair in heapq.nsmallest(CHECKED, pairs, key=lambda pair: pair.length):
            nodes = formulas.costs[pair.first] + formulas.costs[pair.second]
            for length, tree in _fits(_terms(formulas, pair), seen, roots):
                lengths[tree] = length + NODE_NATS * nodes
        found += heapq.nsmallest(PROPOSED, lengths, key=lengths.__getitem__)
    return [substitution.to_user(tree) for tree in dict.fromkeys(found)]


def _screened(
    formulas: SmallFormulas,
    places: np.ndarray,
    shapes: np.ndarray,
    y: np.ndarray,
    roots: np.ndarray,
) -> Iterator[_Pair]:
    """`shapes` are the centred values of the formulas at `places`."""
    squares, target = shapes**2, y * roots
    for cost in np.unique(formulas.costs).tolist():
        seconds = np.flatnonzero(formulas.costs == cost)
        if (count := min(PAIRS_A_COST // len(seconds), len(places))) < len(seconds) / 8:
            return
        outputs, firsts = formulas.values[seconds], shapes[:count]
        # A loss times this ranks as its description length does.
        size_penalties = np.exp(2 * NODE_NATS * formulas.costs[places[:count]] / len(y))
        for operator in (op.ADD, op.MUL, op.DIV):
            # A is multiplied by `factors`, and the other terms span the orthonormal `basis`.
            factors = roots * (1 if operator is op.ADD else operator.apply(np, 1, outputs))
            factors = np.broadcast_to(factors, outputs.shape)
            basis = [unit_vectors(factors)]
            if operator is op.ADD:
                basis.append(unit_vectors(_without(roots * centred(outputs), basis[0])))
            rest = functools.reduce(_without, basis, target)
            norms = whole = factors**2 @ squares[:count].T
            for vectors in basis:
                norms = norms - ((factors * vectors) @ firsts.T) ** 2
            explained = ((factors * rest) @ firsts.T) ** 2 / norms
            losses = np.maximum(
                np.sum(rest**2, axis=1)[:, None] - explained, 1e-14 * target @ target
            )
            losses = np.where(norms > 1e-10 * whole, losses * size_penalties, np.inf).ravel()
            kept = min(KEPT_A_COST, len(losses))
            for index in np.argpartition(losses, kept - 1)[:kept].tolist():
                length = len(y) / 2 * np.log(losses[index]) + NODE_NATS * cost
                if np.isfinite(length):
                    second, first = divmod(index, count)
                    yield _Pair(length, int(places[first]), int(seconds[second]), operator)


def _terms(formulas: SmallFormulas, pair: _Pair) -> tuple[list[Node], Node, Primitive]:
    """Those of the sum, then what multiplies or divides it."""
    first, second, one = formulas.tree(pair.first), formulas.tree(pair.second), constant(1)
    if pair.operator is op.ADD:
        return [first, second, one], one, op.MUL
    return [first, one], second, pair.operator


def _fits(
    parts: tuple[list[Node], Node, Primitive], seen: Problem, roots: np.ndarray
) -> Iterator[tuple[float, Node]]:
    """The better of the fit as it is, and with round ratios between its coefficients."""
    terms, factor, operator = parts
    table = np.array([values(call(operator, term, factor), seen.columns) for term in terms]) * roots
    target, norms = seen.y * roots, np.linalg.norm(table, axis=1)
    if not np.isfinite(table / norms[:, None]).all():
        return
    free = np.linalg.lstsq(table.T / norms, target)[0] / norms
    ratios = RATIOS[np.abs(RATIOS - (free / free[0])[:, None]).argmin(axis=1)]
    rounded = ratios * (ratios @ table @ target) / np.sum((ratios @ table) ** 2)

    def length(weights: np.ndarray, free_count: int) -> float:
        loss = max(np.sum((weights @ table - target) ** 2) / (target @ target), 1e-30)
        constants = free_count / 2 * np.log(len(target) / loss)  # each to its standard error
        return len(target) / 2 * np.log(loss) + constants + RATIO_NATS * (len(terms) - free_count)

    fits = [(length(free, len(terms)), free), (length(rounded, 1), rounded)]
    shortest, weights = min(fits, key=lambda fit: fit[0])
    if np.isfinite(shortest):
        pairs = zip((weights / weights[0]).tolist(), terms, strict=True)
        scaled = [call(op.MUL, constant(ratio), term) for ratio, term in pairs if ratio]
        total = functools.reduce(functools.partial(call, op.ADD), scaled[1:], terms[0])
        yield shortest, call(op.MUL, constant(weights[0]), call(operator, total, factor))


def _without(vectors: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return vectors - np.sum(vectors * directions, axis=1, keepdims=True) * directions
