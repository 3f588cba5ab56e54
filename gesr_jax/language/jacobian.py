"""A formula's values and their derivatives in its free constants, in float64 on the host."""

from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node


class Program:
    """A tree laid flat, for many passes. Call it with NumPy's floating-point warnings off."""

    def __init__(self, tree: Node) -> None:
        self._leaves: list[Any] = []  # by slot: the value of a frozen number, or else None
        self._variables: list[tuple[int, int]] = []  # slots and columns
        self._free: list[int] = []
        self._steps: list[tuple[int, op.Primitive, list[int]]] = []  # arguments come first
        self._varies: list[bool] = []  # by slot: whether a free constant lies below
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
        for slot, operator, arguments in self._steps:
            values[slot] = operator.apply(np, *map(values.__getitem__, arguments))
        return values

    def backward(self, values: list[Any], factor: np.ndarray) -> np.ndarray:
        """The second half of `jacobian`, from what `forward` gave."""
        adjoints, varies = {len(values) - 1: factor}, self._varies
        for slot, operator, arguments in reversed(self._steps):
            if not varies[slot]:
                continue
            partials = operator.partials(np, values[slot], *map(values.__getitem__, arguments))
            for argument, partial in zip(arguments, partials, strict=True):
                if varies[argument]:
                    adjoints[argument] = adjoints[slot] * partial
        jacobian = np.array([adjoints[slot] for slot in self._free]).reshape(-1, len(factor))
        if not np.abs(jacobian).max(initial=0) < 1e300:
            jacobian[~(np.abs(jacobian) < 1e300)] = 0
        return jacobian

    def _add(self, node: Node) -> int:
        token, children, value = node
        arguments, slot = list(map(self._add, children)), len(self._varies)
        self._varies.append(token == op.CONSTANT or any(map(self._varies.__getitem__, arguments)))
        self._leaves.append(np.float64(value) if token == op.FROZEN else None)
        if arguments:
            self._steps.append((slot, op.BY_TOKEN[token], arguments))
        elif token == op.CONSTANT:
            self._free.append(slot)
        elif token != op.FROZEN:
            self._variables.append((slot, node.column))
        return slot
