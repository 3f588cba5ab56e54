"""Least squares one group at a time, since a group's rows depend only on its own constants."""

import numpy as np

from gesr_jax.language.tree import Node
from gesr_jax.problem.group_constants import GroupConstants
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.refit import LeastSquares, Rows, r_factor_of


def split_rows(rows: Rows, problem: Problem) -> list[Rows]:
    """Those of each group, without the indicators."""
    named, count = rows.columns[: len(problem.names)], len(problem.group_labels)
    members = (np.flatnonzero(problem.groups == group) for group in range(count))
    return [
        Rows(named.take(each, axis=1), rows.y[each], rows.sqrt_weights[each], rows.loss)
        for each in members
    ]


class LeastSquaresByGroup(LeastSquares):
    """The same loss and R factor as over the indicator columns, at a cost that ignores their count.

    Axes: G groups, K constants of one group's formula.
    """

    def __init__(self, tree: Node, groups: list[Rows], by_group: GroupConstants) -> None:
        form = by_group.instance(tree, 0)
        super().__init__(form, groups[0])
        self._groups = list(map(LeastSquares(form, groups[0]).on, groups))
        self._places = by_group.places(tree)

    @staticmethod
    def suits(tree: Node, by_group: GroupConstants) -> bool:
        """Whether the indicators stand only in whole constants by group, with none frozen."""
        if by_group.is_one(tree):
            return len(tree.free_values()) == by_group.count
        if not tree.children:
            return tree.column < by_group.first_column
        return all(LeastSquaresByGroup.suits(child, by_group) for child in tree.children)

    def loss(self, point: np.ndarray) -> float:
        return sum(map(LeastSquares.loss, self._groups, np.asarray(point)[self._places]))

    def linearise(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        loss, blocks = self.r_factors(point)
        count, height, _ = blocks.shape
        stacked = np.zeros((count, height, len(point) + 1))
        for rows, block, places in zip(stacked, blocks, self._places, strict=True):
            rows[:, [*places, -1]] = block
        return loss, r_factor_of(stacked.reshape(count * height, -1))

    def r_factors(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and each group's R factor [G, K + 1, K + 1]."""
        fits = list(map(LeastSquares.linearise, self._groups, point[self._places]))
        return sum(loss for loss, _ in fits), np.array([r_factor for _, r_factor in fits])

    @np.errstate(all="ignore")
    def gains(self, point: np.ndarray, varying: list[int], shared: list[int]) -> np.ndarray:
        """The fall in loss that each `shared` constant promises, if it joins those `varying`."""
        blocks = self.r_factors(point)[1]
        jacobian = np.nan_to_num(blocks[..., :-1] / np.abs(blocks[..., :-1]).max(axis=(0, 1)))

        def explained(places: list[int]) -> float:
            columns = jacobian[..., places]
            steps = np.linalg.pinv(columns, rcond=1e-10) @ blocks[..., -1:]
            return float(np.sum((columns @ steps) ** 2))

        return np.array([explained([*varying, place]) for place in shared]) - explained(varying)
