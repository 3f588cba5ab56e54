"""A change of variables, or substitution: y as a prefactor times a function of some groups.

Units give such groups, and so do the symmetries of a table's rows.
"""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.jacobian import Program
from gesr_jax.language.tree import Node, call, constant, frozen, quotient, raised, values, variable

MOST_SUBSTITUTIONS = 11  # that islands take in turn


class Product(NamedTuple):
    powers: tuple[tuple[int, float], ...]  # columns and their exponents
    factor: float = 1.0  # converts between units of one dimension, such as km and m

    def tree(self) -> Node:
        return monomial(None if self.factor == 1 else constant(self.factor), dict(self.powers))


class Expression(NamedTuple):
    """A group that the rows have shown, and no units. It may hold sums."""

    formula: Node

    @property
    def powers(self) -> tuple[tuple[int, float], ...]:
        """None, since it cannot be solved for a column as a `Product` can."""
        return ()

    def tree(self) -> Node:
        return self.formula


class Context(NamedTuple):
    """A formula for y with one part left open."""

    formula: Node
    hole: int  # the column that stands for that part
    estimate: Node  # of the part

    def filled(self, part: Node) -> Node:
        return self.formula.map_columns(lambda c: part if c == self.hole else variable(c))

    def linearised(self, columns: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """To first order, the values that the part should have, and the derivative of y in it."""
        part, fixed = values(self.estimate, columns), self.formula.map_free(frozen)
        program = Program(self._replace(formula=fixed).filled(constant(0)))
        predicted, (derivative,) = program.jacobian([part], columns, np.ones(len(y)))
        return part + (y - predicted) / derivative, derivative


@dataclasses.dataclass(frozen=True)
class ChangeOfVariables:
    """y is `prefactor` times a function of the `groups`, or that fills the hole of a `context`."""

    groups: tuple[Product | Expression, ...]
    prefactor: Product | Expression
    context: Context | None = None

    def group_values(self, columns: np.ndarray) -> np.ndarray:
        return np.array([values(group.tree(), columns) for group in self.groups])

    def uses_only(self, operators: frozenset[int]) -> bool:
        trees = (self.to_user(variable(index)) for index in range(len(self.groups)))
        return {node.token for tree in trees for node in tree.walk() if node.children} <= operators

    def orientations(self) -> list["ChangeOfVariables"]:
        """Itself, and with its first products upside down. The rows cannot tell a/b from b/a."""
        products = [g for g in self.groups if g.tree().token in (op.MUL.token, op.DIV.token)]
        products = list(self.groups) if self.context else products
        inverses = {g: [Expression(call(op.DIV, frozen(1), g.tree()))] for g in products[:2]}
        choices = [(group, *inverses.get(group, [])) for group in self.groups]
        return [dataclasses.replace(self, groups=groups) for groups in itertools.product(*choices)]

    def with_power(self, power: float) -> "ChangeOfVariables":
        """With this power of the first group in the prefactor, which the rows leave open too."""
        factor = product_of({self.groups[0].tree(): power})
        prefactor = Expression(call(op.MUL, self.prefactor.tree(), factor))
        return dataclasses.replace(self, prefactor=prefactor) if power else self

    def to_user(self, tree: Node) -> Node:
        expanded = tree.map_columns(lambda column: self.groups[column].tree())
        formula = call(op.MUL, self.prefactor.tree(), expanded)
        return self.context.filled(formula) if self.context else formula

    def from_user(self, tree: Node) -> Node:
        """A consistent formula keeps its form when the columns that all groups share are 1."""
        columns = {}
        for index, group in reversed(list(enumerate(self.groups))):
            for column, power in group.powers[:1]:
                columns[column] = monomial(None, {index: 1 / power})
        return tree.map_columns(lambda column: columns.get(column, constant(1)))


def monomial(rest: Node | None, powers: dict[int, float]) -> Node:
    """`rest` times these powers of columns."""
    above = [raised(variable(c), frozen(power)) for c, power in powers.items() if power > 0]
    below = [raised(variable(c), frozen(-power)) for c, power in powers.items() if power < 0]
    return quotient([rest, *above] if rest else above or [frozen(1)], below)


def product_of(powers: dict[Node, float]) -> Node:
    """The same for powers of any formulas."""
    bases = list(powers)
    return monomial(None, dict(enumerate(powers.values()))).map_columns(lambda index: bases[index])


def nearest_exponents(target: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """[D]: of the product of powers of `columns` [D, N] that is nearest to `target` in size."""
    sizes = np.abs(np.vstack([columns, np.full(len(target), 2), target]))
    logarithms = np.log(sizes[:, (sizes > 0).all(axis=0)])
    return np.linalg.lstsq(logarithms[:-1].T, logarithms[-1])[0][:-1]


def cleared(tree: Node, is_positive: Any) -> Node:
    """With no column left in the denominator of a term: (a/b - 1)**2 becomes (a - b)**2/b**2."""

    def split(node: Node) -> tuple[Node | None, dict[int, float]]:
        if not node.children:
            return (node, {}) if node.is_number else (None, {node.column: 1.0})
        parts = [split(child) for child in node.children]
        (left, left_powers), (right, right_powers) = parts[0], parts[-1]
        columns = list(left_powers | right_powers)
        if node.token in (op.MUL.token, op.DIV.token):
            sign = 1 if node.token == op.MUL.token else -1
            powers = {c: left_powers.get(c, 0) + sign * right_powers.get(c, 0) for c in columns}
            return (node._replace(children=(left or frozen(1), right)) if right else left), powers
        operator = op.BY_TOKEN[node.token]
        may_factor = operator in (op.ADD, op.SUB) or is_positive[columns].all()
        if operator.arity == 2 and (degree := operator.degree) is not None and may_factor:
            common = {c: min(left_powers.get(c, 0), right_powers.get(c, 0)) for c in columns}
            terms = (monomial(r, {c: p.get(c, 0) - common[c] for c in common}) for r, p in parts)
            return node._replace(children=tuple(terms)), {c: degree * common[c] for c in common}
        power = operator.power or math.nan
        if node.token == op.POW.token and node.children[1].token == op.FROZEN:
            power = node.children[1].value
        if power % 1 == 0 or (power % 0.5 == 0 and is_positive[list(left_powers)].all()):
            rest = left and node._replace(children=(left, *node.children[1:]))
            return rest, {column: power * exponent for column, exponent in left_powers.items()}
        return node._replace(children=tuple(monomial(*part) for part in parts)), {}

    return monomial(*split(tree))
