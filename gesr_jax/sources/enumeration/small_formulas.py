"""Every small formula without free constants, once for each function, as values on a few rows."""

import itertools
from collections.abc import Iterator

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.operators import Primitive
from gesr_jax.language.tree import Node, call, frozen, variable
from gesr_jax.sources.enumeration.linear_algebra import centred, unit_vectors

CHECKED_ROWS = 200  # pairs of formulas are chosen on fewer rows, and then fitted on so many
NUMBERS = (1.0, 2.0)
# Functions cost two nodes, or nested ones would fill the list before arithmetic had begun.
COSTS = {
    **dict.fromkeys((op.ADD, op.SUB, op.MUL, op.DIV, op.SQUARE, op.SQRT), 1),
    **dict.fromkeys((op.EXP, op.EXPNEG, op.LOG, op.SIN, op.COS, op.TANH), 2),
}
MOST_BUILT, MOST_COST = 80_000, 9  # formulas of one cost, before repeats are dropped
LARGEST_VALUE = 1e60  # so that products and their squares stay finite
CHUNK_VALUES = 1 << 15  # stay in cache, whereas each large array costs fresh pages of memory

_Calls = tuple[Primitive, np.ndarray]  # [F, arity]: the places of the arguments in the list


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
            calls = [alike for operator in usable for alike in self._calls_of(operator, cost)]
            if sum(len(places) for _, places in calls) > most_built:
                break
            if calls:
                self._add(calls, cost)

    def tree(self, place: int) -> Node:
        if place < len(self._leaves):
            return self._leaves[place]
        token, *arguments = self.nodes[place].tolist()
        operator = op.BY_TOKEN[token]
        return call(operator, *map(self.tree, arguments[: operator.arity]))

    def _calls_of(self, operator: Primitive, cost: int) -> Iterator[_Calls]:
        """Those of that cost, for each way to share it among the arguments."""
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
    def _add(self, calls: list[_Calls], cost: int) -> None:
        """Appends those that are usable, and whose values no earlier formula has."""
        count, rows = self.values.shape
        projection, end = random_projection(rows), count
        values = np.empty((count + sum(len(places) for _, places in calls), rows))
        values[:count] = self.values
        nodes, keys, is_addable = [self.nodes], [self.values @ projection], [np.zeros(count, bool)]
        for operator, arguments in calls:
            tokens = np.full(len(arguments), operator.token)
            nodes.append(np.column_stack([tokens, arguments[:, [0, -1]]]))
            for places in np.array_split(arguments, len(arguments) * rows // CHUNK_VALUES + 1):
                outputs = operator.apply(np, *self.values[places.T])
                values[end : end + len(outputs)] = outputs
                end += len(outputs)
                keys.append(outputs @ projection)
                is_addable.append(_is_usable(outputs))
        firsts = first_of_each(np.concatenate(keys))
        added = firsts[np.concatenate(is_addable)[firsts]]
        kept = np.append(np.arange(count), added)
        self.values, self.nodes = values[kept], np.vstack(nodes)[kept]
        self.costs = np.append(self.costs, np.full(len(added), cost))


def random_projection(rows: int) -> np.ndarray:
    """Weights that make one number of a formula's values, which another is unlikely to share."""
    return np.random.default_rng(0).standard_normal(rows)


def first_of_each(keys: np.ndarray) -> np.ndarray:
    """The rising places of those keys that are not an earlier one, to about 12 digits."""
    rounded = keys.view(np.int64) >> 12  # drops the last bits of the mantissa
    return np.sort(np.unique(rounded, return_index=True)[1])


@np.errstate(all="ignore")
def distinct_directions(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of all formulas that are linear in each other: places, and centred unit vectors."""
    directions = unit_vectors(centred(values))
    places = first_of_each(np.abs(directions @ random_projection(values.shape[1])))
    places = places[np.isfinite(directions[places]).all(axis=1)]
    return places, directions[places]


def _is_usable(values: np.ndarray) -> np.ndarray:
    highest, lowest = values.max(axis=1), values.min(axis=1)
    sizes = np.maximum(highest, -lowest)
    return (highest - lowest > 1e-12 * sizes) & (sizes < LARGEST_VALUE)
