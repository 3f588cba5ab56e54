"""Every small formula without free constants, once for each function, as values on a few rows."""

import itertools
from collections.abc import Iterator

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.operators import Primitive
from gesr_jax.language.tree import Node, call, frozen, variable

NUMBERS = (1.0, 2.0)
# Functions cost two nodes, or towers of them would fill the list before arithmetic had begun.
COSTS = {
    **dict.fromkeys((op.ADD, op.SUB, op.MUL, op.DIV, op.SQUARE, op.SQRT), 1),
    **dict.fromkeys((op.EXP, op.EXPNEG, op.LOG, op.SIN, op.COS, op.TANH), 2),
}
MOST_BUILT, MOST_COST = 80_000, 9  # formulas of one cost, before repeats are dropped
LARGEST = 1e60  # so that products and their squares stay finite
CHUNK_VALUES = 1 << 15  # stay in cache, whereas each large array costs fresh pages of memory

_Recipe = tuple[Primitive, np.ndarray]  # [F, arity]: the places of the arguments in the list


class SmallFormulas:
    """The cheapest formulas come first. The first of all is the number 1."""

    def __init__(
        self, columns: np.ndarray, operators: frozenset[int], most_built: int = MOST_BUILT
    ) -> None:
        self._leaves = [*map(frozen, NUMBERS), *map(variable, range(len(columns)))]
        self.values = np.vstack([np.outer(NUMBERS, np.ones(columns.shape[1])), columns])  # [F, N]
        self.costs = np.ones(len(self._leaves), int)
        self.nodes = np.zeros((len(self._leaves), 3), int)  # the token, and two places
        usable = [operator for operator in COSTS if operator.token in operators]
        for cost in range(2, MOST_COST + 1):
            recipes = [recipe for operator in usable for recipe in self._recipes(operator, cost)]
            if sum(len(places) for _, places in recipes) > most_built:
                break
            if recipes:
                self._add(recipes, cost)

    def tree(self, place: int) -> Node:
        if place < len(self._leaves):
            return self._leaves[place]
        token, *arguments = self.nodes[place].tolist()
        operator = op.BY_TOKEN[token]
        return call(operator, *map(self.tree, arguments[: operator.arity]))

    def _recipes(self, operator: Primitive, cost: int) -> Iterator[_Recipe]:
        rest = cost - COSTS[operator]
        splits = itertools.product(range(1, rest + 1), repeat=operator.arity)
        for split in (costs for costs in splits if sum(costs) == rest):
            grids = np.meshgrid(*(np.flatnonzero(self.costs == share) for share in split))
            places = np.array([grid.ravel() for grid in grids])
            is_wanted = places.max(axis=0, initial=0) >= len(NUMBERS)
            if operator in (op.ADD, op.MUL):
                is_wanted &= places[0] < places[1]
            yield operator, places.T[is_wanted]

    @np.errstate(all="ignore")
    def _add(self, recipes: list[_Recipe], cost: int) -> None:
        count, rows = self.values.shape
        weights, nodes = mixture(rows), [self.nodes]
        seen = set(_rounded(self.values @ weights).tolist())
        values = np.empty((count + sum(len(places) for _, places in recipes), rows))
        values[:count] = self.values
        for operator, every in recipes:
            for places in np.array_split(every, len(every) * rows // CHUNK_VALUES + 1):
                made = operator.apply(np, *self.values[places.T])
                new = _unseen(_rounded(made @ weights), seen)
                new = new[_is_usable(made[new])]
                values[count : count + len(new)] = made[new]
                nodes.append(
                    np.array([np.full(len(new), operator.token), *places[new].T[[0, -1]]]).T
                )
                count += len(new)
        self.values, self.nodes = values[:count], np.vstack(nodes)
        self.costs = np.append(self.costs, np.full(count - len(self.costs), cost))


def mixture(rows: int) -> np.ndarray:
    """Weights that make one number of a formula's values, which another is unlikely to share."""
    return np.random.default_rng(0).standard_normal(rows)


def first_of_each(keys: np.ndarray) -> np.ndarray:
    """The rising places of those keys that are not an earlier one, to about 12 digits."""
    return np.sort(np.unique(_rounded(keys), return_index=True)[1])


@np.errstate(all="ignore")
def distinct_shapes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of all formulas that are linear in each other: places, and centred unit vectors."""
    shapes = unit_vectors(centred(values))
    places = first_of_each(np.abs(shapes @ mixture(values.shape[1])))
    places = places[np.isfinite(shapes[places]).all(axis=1)]
    return places, shapes[places]


def centred(vectors: np.ndarray) -> np.ndarray:
    return vectors - (vectors @ np.full(vectors.shape[1], 1 / vectors.shape[1]))[:, None]


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / lengths_of(vectors)[:, None]


def lengths_of(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _rounded(keys: np.ndarray) -> np.ndarray:
    return keys.view(np.int64) >> 12


def _unseen(keys: np.ndarray, seen: set[int]) -> np.ndarray:
    """The places of those that are new to `seen`, which takes them in."""
    places = []
    for place, key in enumerate(keys.tolist()):
        if key not in seen:
            seen.add(key)
            places.append(place)
    return np.array(places, int)


def _is_usable(values: np.ndarray) -> np.ndarray:
    highest, lowest = values.max(axis=1), values.min(axis=1)
    sizes = np.maximum(highest, -lowest)
    return (highest - lowest > 1e-12 * sizes) & (sizes < LARGEST)
