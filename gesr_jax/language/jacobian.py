"""A formula's values and their derivatives in its free constants, in float64 on the host."""

from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node


class Program:
    """A tree laid flat, for many passes. Call it with NumPy's floating-point warnings off."""

    def __init__(self, tree: Node) -> None:
        self._fixed: list[tuple[int, Node]] = []
        self._free: list[int] = []
        self._steps: list[tuple[int, op.Primitive, list[int]]] = []  # arguments come first
        self._varies: list[bool] = []  # by slot: whether a free constant lies below
        self._add(tree)

    def values(self, point: Any, columns: np.ndarray) -> Any:
        """[N] on `columns` [D, N], or a scalar for a formula without variables."""
        return self._forward(point, columns)[-1]

    def jacobian(
        self, point: Any, columns: np.ndarray, factor: np.ndarray
    ) -> tuple[Any, np.ndarray]:
        """The values, and the Jacobian [F, N] times `factor` [N]; 0 where that is not finite."""
        values = self._forward(point, columns)
        adjoints = {len(values) - 1: factor}
        for slot, operator, arguments in reversed(self._steps):
            if self._varies[slot]:
                partials = operator.partials(np, values[slot], *[values[a] for a in arguments])
                for argument, partial in zip(arguments, partials, strict=True):
                    if self._varies[argument]:
                        adjoints[argument] = adjoints[slot] * partial
        jacobian = np.array([adjoints[slot] for slot in self._free]).reshape(-1, len(factor))
        jacobian[~(np.abs(jacobian) < 1e300)] = 0
        return values[-1], jacobian

    def _add(self, node: Node) -> int:
        arguments = [self._add(child) for child in node.children]
        slot = len(self._varies)
        self._varies.append(node.token == op.CONSTANT or any(self._varies[a] for a in arguments))
        if arguments:
            self._steps.append((slot, op.BY_TOKEN[node.token], arguments))
        elif node.token == op.CONSTANT:
            self._free.append(slot)
        else:
            self._fixed.append((slot, node))
        return slot

    def _forward(self, point: Any, columns: np.ndarray) -> list[Any]:
        values: list[Any] = [None] * len(self._varies)
        for slot, value in zip(self._free, point, strict=True):
            values[slot] = np.float64(value)
        for slot, leaf in self._fixed:
            values[slot] = np.float64(leaf.value) if leaf.is_number else columns[leaf.column]
        for slot, operator, arguments in self._steps:
            values[slot] = operator.apply(np, *[values[a] for a in arguments])
        return values
