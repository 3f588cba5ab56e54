"""Constants that differ by group, as sums over the groups' indicator columns."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, variable
from gesr_jax.problem.problem import Problem


class GroupConstants(NamedTuple):
    first_column: int
    count: int  # type: ignore[assignment]

    @classmethod
    def of(cls, problem: Problem) -> "GroupConstants":
        return cls(len(problem.names), len(problem.group_labels))

    def make(self, values: Sequence[float], first: int = 0) -> Node:
        if len(values) == 1:
            return call(op.MUL, constant(values[0]), variable(self.first_column + first))
        half = len(values) // 2
        return call(op.ADD, self.make(values[:half], first), self.make(values[half:], first + half))

    def is_one(self, node: Node) -> bool:
        def reaches(side: int, group: int) -> bool:
            end = node
            while end.token == op.ADD.token:
                end = end.children[side]
            return end.children[1:] == (variable(self.first_column + group),)

        is_whole = reaches(0, 0) and reaches(1, self.count - 1)
        return is_whole and node.size == 4 * self.count - 1

    def replaced(self, tree: Node, change: Callable[[list[float]], Node]) -> Node:
        """Each constant by group, from the left, by what `change` makes of its values."""
        if self.is_one(tree):
            return change([node.value for node in tree.walk() if node.is_number])
        return tree.map_children(lambda child: self.replaced(child, change))

    def instance(self, tree: Node, group: int) -> Node:
        return self.replaced(tree, lambda values: constant(values[group]))

    def instances(self, tree: Node) -> list[Node]:
        return [self.instance(tree, group) for group in range(self.count)]

    def joined(self, trees: Sequence[Node]) -> Node:
        """Of each group's own formula. Numbers that agree are shared."""
        first = trees[0]
        if first.children:
            below = zip(*(tree.children for tree in trees), strict=True)
            return first._replace(children=tuple(map(self.joined, below)))
        values = [tree.value for tree in trees]
        is_shared = max(values) - min(values) <= 1e-12 * abs(first.value)
        return first if is_shared else self.make(values)

    def everywhere(self, tree: Node) -> Node:
        """With every free constant differing by group."""
        return tree.map_free(lambda value: self.make([value] * self.count))

    def varied(self, tree: Node, places: Sequence[int]) -> Node:
        """With the free constants at those places of one group's formula differing by group."""
        counter = itertools.count()

        def visit(node: Node) -> Node:
            if node.token != op.CONSTANT and not self.is_one(node):
                return node.map_children(visit)
            is_new = next(counter) in places and not node.children
            return self.everywhere(node) if is_new else node

        return visit(tree)

    def with_numbers(self, form: Node, numbers: Iterable[Sequence[float]]) -> Node:
        """For each number of one group's formula, those of all groups. Equal ones are shared."""
        remaining = iter(numbers)

        def spread(leaf: Node) -> Node:
            values = next(remaining) if leaf.is_number else ()
            return self.make(values) if len(set(values)) > 1 else leaf

        return form.map_leaves(spread)

    def places(self, tree: Node) -> np.ndarray:
        """[G, K]: where the K free constants of each group's formula are among the tree's."""
        numbered = tree.with_free_values(itertools.count())
        marked = self.replaced(numbered, lambda each: Node(op.PAD, (), each[0])).walk()
        steps = np.arange(self.count)
        places = [n.value + steps * (n.token == op.PAD) for n in marked if n.token <= op.CONSTANT]
        return np.array(places, int).reshape(-1, self.count).T
