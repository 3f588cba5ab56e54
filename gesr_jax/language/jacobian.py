"""A formula's values and their derivatives in its free constants, in float64 on the host."""

from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node

EVERY = -1  # a set of free constants is an integer, with one bit for each

_Step = tuple[int, op.Primitive, int, int | None]  # slots: the result's and the arguments'


class Program:
    """A tree laid flat, for many passes. Call it with NumPy's floating-point warnings off."""

    def __init__(self, tree: Node) -> None:
        self._leaves: list[Any] = []  # by slot: the value of a frozen number, or else None
        self._variables: list[tuple[int, int]] = []  # slots and columns
        self._free: list[int] = []
        self._steps: list[_Step] = []  # arguments come first
        self._below: list[int] = []  # by slot: the set of free constants in its subtree
        self._add(tree)

    def values(self, point: Any, columns: np.ndarray) -> Any:
        """[N] on `columns` [D, N], or a scalar for a formula without variables."""
        return self.forward(point, columns)[-1]

    def jacobian(
        self, point: Any, columns: np.ndarray, factor: np.ndarray
    ) -> tuple[Any, np.ndarray]:
        """The values, and the Jacobian [F, N] times `factor` [N]; 0 where that is not finite."""
        values = self.forward(point, columns)
        return values[-1], self.backward(values, factor)

    def forward(self, point: Any, columns: np.ndarray) -> list[Any]:
        """The values of all its nodes, of which the root is the last."""
        values = self._leaves.copy()
        for slot, value in zip(self._free, np.asarray(point, float), strict=True):
            values[slot] = value
        for slot, column in self._variables:
            values[slot] = columns[column]
        for slot, operator, left, right in self._steps:
            if right is None:
                values[slot] = operator.apply(np, values[left])
            else:
                values[slot] = operator.apply(np, values[left], values[right])
        return values

    def backward(self, values: list[Any], factor: np.ndarray, wanted: int = EVERY) -> np.ndarray:
        """The second half of `jacobian`, from what `forward` gave. Rows not `wanted` are 0."""
        adjoints, below = {len(values) - 1: factor}, self._below
        for slot, operator, left, right in reversed(self._steps):
            if not below[slot] & wanted:
                continue
            if right is None:
                partials = operator.partials(np, values[slot], values[left])
            else:
                partials = operator.partials(np, values[slot], values[left], values[right])
                if below[right] & wanted:
                    adjoints[right] = adjoints[slot] * partials[1]
            if below[left] & wanted:
                adjoints[left] = adjoints[slot] * partials[0]
        jacobian = np.zeros((len(self._free), len(factor)))
        for row, slot in enumerate(self._free):
            jacobian[row] = adjoints.get(slot, 0)
        if not np.abs(jacobian).max(initial=0) < 1e300:
            jacobian[~(np.abs(jacobian) < 1e300)] = 0
        return jacobian

    def _add(self, node: Node) -> int:
        token, children, value = node
        below, leaf = 0, None
        if children:
            left = self._add(children[0])
            right = self._add(children[1]) if len(children) > 1 else None
            below = self._below[left] | self._below[-1]
            self._steps.append((len(self._below), op.BY_TOKEN[token], left, right))
        elif token == op.CONSTANT:
            below = 1 << len(self._free)
            self._free.append(len(self._below))
        elif token == op.FROZEN:
            leaf = np.float64(value)
        else:
            self._variables.append((len(self._below), token - op.FIRST_VARIABLE))
        self._below.append(below)
        self._leaves.append(leaf)
        return len(self._below) - 1
