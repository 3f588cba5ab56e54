"""Tests a surrogate's gradients for columns that a law uses only together, such as a/b or a - b.

If y depends on a and b only through a - b, its derivatives in the two are opposite on every row.
The same test in the logarithms finds products, and powers that only multiply y. In the squares it
finds distances.
"""

import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from gesr_jax.sources.symmetries.gaussian_process import Gradients

Kind = Literal["product", "sum", "squares"]

MOST_PARTNERS: dict[Kind, int] = {"product": 3, "sum": 2, "squares": 1}
PARTNER_PRICE = 1.6  # the factor by which one more partner must lessen the misfit
HIGHEST_POWER = 6


class Symmetry(NamedTuple):
    misfit: float  # about the error of doing without the column, times the price of the partners
    effect: float  # the same for ignoring the column
    kind: Kind
    column: int
    partners: tuple[tuple[int, float], ...]  # those that take it in, and with what power or sign
    power: float  # with which it multiplies y

    @property
    def involved(self) -> frozenset[int]:
        return frozenset({self.column, *dict(self.partners)})


def symmetries_of(columns: np.ndarray, gradients: Gradients) -> list[Symmetry]:
    """The best of each kind for each column."""
    sizes = np.maximum(np.abs(columns), 1e-3 * np.abs(columns).mean(axis=1, keepdims=True))
    coordinates: dict[Kind, tuple[np.ndarray, np.ndarray]] = {
        "product": (np.log(sizes), gradients.by_column * columns),
        "sum": (columns, gradients.by_column),
        "squares": (columns**2, gradients.by_column * columns / (2 * sizes**2)),
    }
    found = []
    for kind, (coordinate, derivatives) in coordinates.items():
        for column, spread in enumerate(coordinate.std(axis=1)):
            table = np.vstack([derivatives, gradients.value]) * spread
            found += sorted(_relations(kind, column, table))[:1]
    return [symmetry for symmetry in found if np.isfinite(symmetry.misfit)]


def _relations(kind: Kind, column: int, table: np.ndarray) -> Iterator[Symmetry]:
    """For each count of partners, the nearest sum of other derivatives with round weights."""
    typical = np.median(np.abs(table[column])) + 1e-300
    table = table * (typical / np.hypot(table[column], typical))  # or steep rows would dominate
    gram, is_product = table @ table.T, kind == "product"
    if not np.isfinite(gram).all():
        return
    effect = float(np.mean(np.abs(table[column]))) + 1e-300
    others = [other for other in range(len(table) - 1) if other != column]
    for count in range(not is_product, min(MOST_PARTNERS[kind], len(others)) + 1):
        subsets = itertools.combinations(others, count)
        sets = np.array([subset + (-1,) * is_product for subset in subsets])
        squares, crosses = gram[sets[:, :, None], sets[:, None, :]], gram[sets, column]
        weights = np.einsum("sij,sj->si", np.linalg.pinv(squares, hermitian=True), crosses)
        weights = np.round(2 * weights) / 2 if is_product else np.sign(weights)
        losses = np.einsum("si,sij,sj->s", weights, squares, weights)
        losses -= 2 * (weights * crosses).sum(axis=1)
        is_usable = weights[:, :count].all(axis=1) & (np.abs(weights) <= HIGHEST_POWER).all(axis=1)
        if is_usable.any():
            best = np.argmin(np.where(is_usable, losses, np.inf))
            chosen, best_weights = sets[best].tolist(), weights[best].tolist()
            misfit = np.mean(np.abs(table[column] - weights[best] @ table[chosen]))
            misfit *= PARTNER_PRICE ** (count + sum(weight % 1 for weight in best_weights))
            partners = tuple(zip(chosen[:count], best_weights[:count], strict=True))
            power = best_weights[-1] if is_product else 0.0
            yield Symmetry(float(misfit), effect, kind, column, partners, power)
