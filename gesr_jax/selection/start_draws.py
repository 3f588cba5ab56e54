"""Draws starts for a written formula's constants, at the sizes that the data suggest.

Sizes pass down the tree. A function's argument should vary by a few units over the rows, which
gives rates and widths. The terms of a sum should be alike in size, and a lone constant among them
cancels the rest at some row, which gives centres and thresholds. The argument of a periodic
function runs through as many cycles as a peak of the periodogram.
"""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node
from gesr_jax.problem.model import Model, constants_in
from gesr_jax.selection.refit import Rows
from gesr_jax.selection.separable import batch_values

ARGUMENT, EXPONENT = 4.0, 1.5  # their typical spreads
SCATTER = 2.0  # the standard deviation of the logarithm of a constant's size
PROBES = 12  # rows on which a size is measured, beside the columns' extremes
OVERSAMPLING, MOST_BINS = 8, 1 << 15  # of the periodogram
_POWERS = {o.token: o.power for o in op.OPERATORS if o.power} | {op.NEG.token: 1, op.ABS.token: 1}


class Landmarks:
    """Where in the rows a prediction's errors are large, and at which frequencies."""

    def __init__(self, rows: Rows, predicted: Any, rng: np.random.Generator) -> None:
        self.columns, self.rng, self.spread = rows.columns, rng, _spreads(rows.y[None])
        errors = rows.errors(predicted)
        errors = np.nan_to_num(errors - np.median(errors), posinf=0, neginf=0)
        self._errors = errors / (np.abs(errors).max() or 1)
        extremes = [*self.columns.argmin(axis=1), *self.columns.argmax(axis=1)]
        self.probes = self.columns[:, np.unique([*extremes, *rng.choice(len(errors), PROBES)])]
        self._chances = 1 / len(errors) + _shares(self._errors**2)

    def rows(self, count: int) -> np.ndarray:
        """[D, count, 1]: half are drawn evenly, and half by their squared errors."""
        drawn = self.rng.choice(len(self._errors), count, p=_shares(self._chances))
        return self.columns[:, drawn, None]

    def cycles(self, column: int, count: int) -> np.ndarray:
        """Over a column's span, below the Nyquist limit; most are near the periodogram's peaks."""
        x = self.columns[column]
        gaps = np.diff(np.unique(x))
        bins = int(min(gaps.sum() / np.median(gaps) + 0.5, MOST_BINS)) if gaps.size else 1
        places = np.rint(np.nan_to_num((x - x.min()) / np.ptp(x)) * 4 * bins).astype(int)
        binned = np.bincount(places, self._errors - self._errors.mean())
        amplitudes = np.abs(np.fft.rfft(binned, 4 * bins * OVERSAMPLING))
        cycles = np.arange(1, bins * OVERSAMPLING // 2) / OVERSAMPLING
        chances = 3 * _shares(amplitudes[1 : len(cycles) + 1] ** 4) + _shares(1 / cycles)
        return self.rng.choice(cycles, count, p=_shares(chances))


def drawn(
    model: Model, point: np.ndarray, places: Collection[int], landmarks: Landmarks, count: int
) -> np.ndarray:
    """[count, C]: copies of a point, with the constants at these places drawn afresh."""
    draws = _Sampler(model, np.tile(point, (count, 1)), set(places), landmarks)
    draws.visit(model.tree, landmarks.spread, SCATTER)
    return draws.points


class _Sampler:
    def __init__(
        self, model: Model, points: np.ndarray, pending: set[int], landmarks: Landmarks
    ) -> None:
        self.points, self._pending, self._bounds = points, pending, model.bounds
        self._landmarks, self._rng, self._count = landmarks, landmarks.rng, len(points)

    def visit(self, node: Node, size: Any, scatter: float) -> None:
        """Draws what is pending in a node, so that its spread is `size` [G] within that scatter."""
        if not self._pending.intersection(constants_in(node)):
            return
        if node.token == op.CONSTANT:
            signs = self._rng.choice([1, 1, -1], self._count) if scatter else 1
            self._set(node, signs * size * self._rng.lognormal(0, scatter, self._count))
        elif node.token in (op.ADD.token, op.SUB.token):
            self._sum(node, size, scatter)
        elif node.token in (op.MUL.token, op.DIV.token):
            self._product(node, size, scatter)
        elif power := _power(node):
            self.visit(node.children[0], size ** (1 / power), scatter)
        elif node.token == op.POW.token:
            self.visit(node.children[0], 1.0, SCATTER / 2)
            self.visit(node.children[1], EXPONENT, SCATTER / 2)
        elif op.BY_TOKEN[node.token].is_periodic and node.columns():
            cycles = self._landmarks.cycles(self._rng.choice(node.columns()), self._count)
            self.visit(node.children[0], 2 * np.pi * cycles, 0.0)
        else:
            size = size if op.BY_TOKEN[node.token].degree == 1 else ARGUMENT
            for child in node.children:
                self.visit(child, size, SCATTER)

    def _sum(self, node: Node, size: Any, scatter: float) -> None:
        terms = [term for term, _ in operands(node, op.ADD, op.SUB)]
        for term in (term for term in terms if not self._can_scale(term)):
            self.visit(term, size, scatter)
            size = self._size(term) if scatter else size  # a phase says nothing of a frequency
        for term in sorted(terms, key=lambda term: not term.columns()):
            if term.token == op.CONSTANT and term.value in self._pending and node.columns():
                self._offset(term, node)
            self.visit(term, size, scatter)

    def _offset(self, leaf: Node, total: Node) -> None:
        """Mostly one that puts the zero of the sum at a row; or else beside the rows."""
        sign = sum(sign for term, sign in operands(total, op.ADD, op.SUB) if term == leaf) or 1
        self.points[:, int(leaf.value)] = 0
        rest = batch_values(total, self.points, self._landmarks.rows(self._count))[:, 0]
        away = self._rng.choice([1, -1], self._count) * self._rng.lognormal(0, SCATTER, self._count)
        choices = [-rest, away * self._size(total) - rest, away * rest]
        self._set(leaf, np.choose(self._rng.choice([0, 0, 0, 1, 2], self._count), choices) / sign)

    def _product(self, node: Node, size: Any, scatter: float) -> None:
        """The last factor that can take any size makes up for the others."""
        factors = list(operands(node, op.MUL, op.DIV))
        factors.sort(key=lambda pair: (self._can_scale(pair[0]), not pair[0].columns()))
        *others, (last, power) = factors
        for factor, _ in others:
            self.visit(factor, 1.0, SCATTER)
        if self._can_scale(last):
            parts = (self._values(factor) ** exponent for factor, exponent in others)
            size = (size / _spreads(np.prod(list(parts), axis=0))) ** power
        self.visit(last, size, scatter)

    def _can_scale(self, node: Node) -> bool:
        if node.token in (op.ADD.token, op.SUB.token):
            return all(map(self._can_scale, node.children))
        if node.token in (op.MUL.token, op.DIV.token):
            return any(map(self._can_scale, node.children))
        if _power(node):
            return self._can_scale(node.children[0])
        return node.token == op.CONSTANT and node.value in self._pending

    def _set(self, leaf: Node, draws: np.ndarray) -> None:
        """A draw beyond a bound is mirrored in it, or drawn evenly between two."""
        low, high = self._bounds[:, place := int(leaf.value)]
        inside = 2 * np.clip(draws, low, high) - draws
        if np.isfinite(high - low):
            inside = np.where(inside == draws, draws, self._rng.uniform(low, high, self._count))
        self.points[:, place] = np.clip(np.where(np.isfinite(inside), inside, 1), low, high)
        self._pending.remove(place)

    def _values(self, node: Node) -> np.ndarray:
        return batch_values(node, self.points, self._landmarks.probes)

    def _size(self, node: Node) -> np.ndarray:
        return _spreads(self._values(node))


def operands(
    node: Node, join: op.Primitive, inverse: op.Primitive, sign: int = 1
) -> Iterator[tuple[Node, int]]:
    """The terms of a sum or the factors of a product, with -1 for those taken away."""
    if node.token not in (join.token, inverse.token):
        yield node, sign
        return
    first, last = node.children
    yield from operands(first, join, inverse, sign)
    yield from operands(last, join, inverse, sign if node.token == join.token else -sign)


def _power(node: Node) -> float | None:
    """The exponent, if the node is a fixed power of its first child."""
    if node.token == op.POW.token and node.children[1].token == op.FROZEN:
        return node.children[1].value
    return _POWERS.get(node.token)


def _spreads(table: np.ndarray) -> np.ndarray:
    """[G] of values [G, N]: their range, their size if they are all one, and 1 if that is 0."""
    table = np.where(np.isfinite(table), table, np.nan)
    high, low = np.fmax.reduce(table, axis=1), np.fmin.reduce(table, axis=1)
    spreads = np.where(high > low, high - low, np.abs(high))
    return np.where(spreads > 0, spreads, 1)


def _shares(weights: np.ndarray) -> np.ndarray:
    return np.asarray(weights / (weights.sum() or 1))
