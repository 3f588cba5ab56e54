"""The dimension of a formula, and how constants can repair one that has none."""

import dataclasses
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, values

_ANY = None  # the dimension of what holds a constant that can take any


class _Inconsistent(Exception):
    pass


@dataclasses.dataclass(frozen=True, eq=False)
class Dimensions:
    bases: tuple[str, ...]  # such as "length"
    powers: np.ndarray  # [D + 1, bases]: of each column, and last of the target
    sizes: np.ndarray  # [D + 1]: of their units, in SI
    constants_have_units: bool
    readings: dict[str, str] = dataclasses.field(default_factory=dict)  # each name's unit, in words

    def error(self, message: str) -> ValueError:
        """The cause is often a unit that does not mean what the user meant."""
        read = "; ".join(f"{name}: {text}" for name, text in self.readings.items())
        return ValueError(message + f" The units were read as {read}." * bool(read))

    def lacking(self) -> str:
        """What the columns lack to give the target's dimension; empty if nothing."""
        given, wanted = self.powers[:-1], self.powers[-1]
        if _spans(given, wanted):
            return ""
        exponents = zip(self.bases, given.T, wanted, strict=True)
        absent = [base for base, in_columns, in_y in exponents if in_y and not in_columns.any()]
        if absent:
            return f"none has {' or '.join(absent)}"
        helping = zip(self.bases, np.eye(len(wanted)), strict=True)
        sufficient = [base for base, extra in helping if _spans(np.vstack([given, extra]), wanted)]
        needed = f"a {' or a '.join(sufficient)}" if sufficient else "two or more quantities"
        return f"they lack {needed}"

    def can_appear(self, column: int) -> bool:
        others = np.delete(self.powers, column, axis=0)
        return self.constants_have_units or _spans(others, self.powers[column])

    def is_consistent(self, tree: Node) -> bool:
        try:
            return _agree(self._of(tree), self.powers[-1])
        except _Inconsistent:
            return False

    def repaired(self, tree: Node) -> Node:
        """With a factor of 1 wherever a constant has to supply a unit."""
        return self._repair(tree, self.powers[-1]) if self.constants_have_units else tree

    def with_free_unit(self, tree: Node) -> Node:
        tree = self._repair(tree, _ANY)
        return tree if self._of(tree) is _ANY else call(op.MUL, constant(1), tree)

    def _of(self, node: Node) -> Any:
        none = np.zeros(len(self.bases))
        if node.is_number:
            is_sign = node.token == op.FROZEN and abs(node.value) == 1
            return _ANY if self.constants_have_units and not is_sign else none
        if not node.children:
            return self.powers[node.column]
        parts = [self._of(child) for child in node.children]
        first, last = parts[0], parts[-1]
        if _needs_alike(node):
            if not _agree(first, last):
                raise _Inconsistent
            first = last if first is _ANY else first
        if node.token in (op.MUL.token, op.DIV.token):
            sign = 1 if node.token == op.MUL.token else -1
            return _ANY if first is _ANY or last is _ANY else first + last * sign
        if (power := self._power(node)) is not None:
            return none if power == 0 else _ANY if first is _ANY else first * power
        if all(_agree(part, none) for part in parts):
            return none
        raise _Inconsistent

    def _power(self, node: Node) -> float | None:
        """A fitted exponent can match a dimension only by luck, or with a free unit's help."""
        exponent = node.children[-1]
        if node.token != op.POW.token or exponent.columns():
            return op.BY_TOKEN[node.token].degree
        is_fixed = self.constants_have_units or not exponent.free_values()
        return float(values(exponent, np.zeros((0, 1)))[0]) if is_fixed else None

    def _repair(self, node: Node, wanted: Any) -> Node:
        if _needs_alike(node):
            shared = wanted if self._power(node) == 1 else _ANY
            left = self._repair(node.children[0], shared)
            right = self._repair(node.children[1], self._of(left) if shared is _ANY else shared)
            node = node._replace(children=(left, right))
        elif node.children:
            is_free = node.token in (op.MUL.token, op.DIV.token) or self._power(node) is not None
            inner = _ANY if is_free else np.zeros(len(self.bases))
            node = node.map_children(lambda child: self._repair(child, inner))
        return node if _agree(self._of(node), wanted) else call(op.MUL, constant(1), node)


def _needs_alike(node: Node) -> bool:
    return len(node.children) == 2 and op.BY_TOKEN[node.token].degree is not None


def _agree(one: Any, other: Any) -> bool:
    return one is _ANY or other is _ANY or bool(np.all(np.abs(one - other) < 1e-9))


def _spans(rows: np.ndarray, wanted: np.ndarray) -> bool:
    return _agree(np.linalg.lstsq(rows.T, wanted)[0] @ rows, wanted) if wanted.size else True
