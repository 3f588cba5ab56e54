"""One formula as an immutable tree on the host, and its value in float64."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language import operators as op


class Node(NamedTuple):
    token: int
    children: tuple[Node, ...] = ()
    value: float = 0.0  # read only under constant tokens

    @property
    def is_number(self) -> bool:
        return self.token in (op.CONSTANT, op.FROZEN)

    @property
    def column(self) -> int:
        """Of a variable."""
        return self.token - op.FIRST_VARIABLE

    @property
    def size(self) -> int:
        nodes = [self]
        for node in nodes:
            nodes += node.children
        return len(nodes)

    def walk(self) -> Iterator[Node]:
        """Yields the nodes in preorder."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            if node.children:
                pending += node.children[::-1]

    def columns(self) -> list[int]:
        """The columns that the formula uses, in order."""
        return sorted({node.column for node in self.walk() if node.token >= op.FIRST_VARIABLE})

    def map_children(self, change: Callable[[Node], Node]) -> Node:
        return Node(self.token, tuple(map(change, self.children)), self.value)

    def map_leaves(self, change: Callable[[Node], Node]) -> Node:
        """Replaces each leaf, from left to right."""
        if not self.children:
            return change(self)
        return Node(self.token, tuple([child.map_leaves(change) for child in self.children]))

    def map_columns(self, change: Callable[[int], Node]) -> Node:
        """Replaces each variable by the formula that `change` gives for its column."""
        return self.map_leaves(lambda leaf: leaf if leaf.is_number else change(leaf.column))

    def map_free(self, change: Callable[[float], Node]) -> Node:
        """Replaces each free constant by the formula that `change` gives for its value."""
        return self.map_leaves(lambda n: change(n.value) if n.token == op.CONSTANT else n)

    def replace(self, position: int, new: Node) -> Node:
        """Replaces the subtree at a preorder position."""
        if position == 0:
            return new
        position -= 1
        children = list(self.children)
        for index, child in enumerate(children):
            if position < child.size:
                children[index] = child.replace(position, new)
                break
            position -= child.size
        return Node(self.token, tuple(children))

    def free_values(self) -> list[float]:
        return [node.value for node in self.walk() if node.token == op.CONSTANT]

    def with_free_values(self, values: Iterable[float]) -> Node:
        remaining = iter(values)
        return self.map_free(lambda _: constant(next(remaining)))


def constant(value: float) -> Node:
    return Node(op.CONSTANT, (), float(value))


def frozen(value: float) -> Node:
    return Node(op.FROZEN, (), float(value))


def variable(column: int) -> Node:
    return Node(op.FIRST_VARIABLE + column)


def call(operator: op.Primitive, *arguments: Node) -> Node:
    return Node(operator.token, arguments)


def raised(base: Node, exponent: Node) -> Node:
    """To a number's power, by a shorter operator where there is one."""
    if operator := {2.0: op.SQUARE, 3.0: op.CUBE, 0.5: op.SQRT}.get(exponent.value):
        return call(operator, base)
    return base if exponent.value == 1 else call(op.POW, base, exponent)


def sum_of(terms: Iterable[Node]) -> Node:
    return functools.reduce(functools.partial(call, op.ADD), terms)


def quotient(above: Iterable[Node], below: list[Node]) -> Node:
    """The product of `above`, over that of `below` if there is any."""
    tree = functools.reduce(functools.partial(call, op.MUL), above)
    return call(op.DIV, tree, quotient(below, [])) if below else tree


def thawed(tree: Node, halves: bool = False) -> Node:
    """Frees the frozen numbers, but for signs, whole exponents and, unless `halves`, half ones."""
    if not tree.children:
        return constant(tree.value) if tree.is_number else tree
    children = [thawed(child, halves) for child in tree.children]
    first, last = tree.children[0], tree.children[-1]
    step = 1 if halves else 0.5
    if tree.token == op.POW.token and last.token == op.FROZEN and last.value % step == 0:
        children[1] = last
    is_sign = first.token == op.FROZEN and abs(first.value) == 1
    if tree.token in (op.MUL.token, op.DIV.token) and is_sign:
        children[0] = first
    return Node(tree.token, tuple(children))


def from_preorder(tokens: Iterable[int], constants: Iterable[float]) -> Node:
    """Reads the tree that starts a well-formed program; the padding after it is not read."""
    slots = zip(tokens, constants, strict=True)

    def read() -> Node:
        token, value = next(slots)
        if token in (op.CONSTANT, op.FROZEN):
            return Node(int(token), (), float(value))
        if operator := op.numbered(token) if token < op.FIRST_VARIABLE else None:
            return Node(operator.token, tuple(read() for _ in range(operator.arity)))
        return Node(int(token))

    return read()


def to_lists(tree: Node) -> dict[str, list[Any]]:
    """As it is stored."""
    nodes = list(tree.walk())
    return {"tokens": [node.token for node in nodes], "constants": [node.value for node in nodes]}


def from_lists(lists: Any, columns: int = 2 * op.MAX_COLUMNS) -> Node:
    """Raises ValueError unless they hold one whole tree over that many columns."""
    tokens, owed = lists["tokens"], 1
    variables = range(op.FIRST_VARIABLE, op.FIRST_VARIABLE + columns)
    for token in tokens:
        is_leaf = token in (op.CONSTANT, op.FROZEN) or token in variables
        if not owed or not (is_leaf or op.numbered(token)):
            raise ValueError(f"a formula holds the stray token {token!r}")
        owed += -1 if is_leaf else int(op.ARITY[int(token)]) - 1
    if owed:
        raise ValueError("a formula is cut short")
    return from_preorder(map(int, tokens), lists["constants"])


def values(tree: Node, columns: np.ndarray) -> np.ndarray:
    """Evaluates on `columns` [D, N], giving [N]; NaN or infinite where the formula is undefined."""

    def visit(node: Node) -> Any:
        if node.children:
            return op.BY_TOKEN[node.token].apply(np, *map(visit, node.children))
        return np.float64(node.value) if node.is_number else columns[node.column]

    with np.errstate(all="ignore"):
        return np.full(columns.shape[1], visit(tree))


def skeleton(tree: Node) -> tuple[int, ...]:
    """Its tokens, with all numbers alike."""
    return tuple(op.CONSTANT if node.is_number else node.token for node in tree.walk())
