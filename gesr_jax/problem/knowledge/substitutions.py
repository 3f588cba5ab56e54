"""A table as dimensionless groups (Buckingham's pi theorem).

Any function of the groups, times one product with the target's dimension, is sound, and every
sound law has that form. So a search of the groups needs no check of units, and has fewer columns.
"""

import dataclasses
import functools
import itertools
import math
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, values, variable
from gesr_jax.problem.knowledge.dimensions import Dimensions

if TYPE_CHECKING:
    from gesr_jax.problem.problem import Problem

DRAWS, MOST_SUBSTITUTIONS, MOST_GROUPS = 200, 11, 10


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


@dataclasses.dataclass(frozen=True)
class ChangeOfVariables:
    """y is `prefactor` times a function of the `groups`."""

    groups: tuple[Product | Expression, ...]
    prefactor: Product | Expression

    def reduced(self, sample: "Problem", relative: bool = False) -> "Problem":
        """The same errors, as a problem in the groups. A row on which they fail has weight 0."""
        columns = np.array([values(group.tree(), sample.columns) for group in self.groups])
        unit = values(self.prefactor.tree(), sample.columns)
        with np.errstate(all="ignore"):
            y = sample.y / unit
            usable = np.isfinite(columns).all(axis=0) & np.isfinite(y) & np.isfinite(unit)
            sizes = np.where(usable, 1.0 if relative else np.abs(unit), 0)
            weights = sample.weights * (sizes / sizes.max()) ** (
                2 - sample.knowledge.loss.is_robust
            )
        rows = np.where(usable, np.arange(len(y)), np.argmax(usable))
        return dataclasses.replace(
            sample, columns=columns[:, rows], y=y[rows], weights=weights / weights.mean(), copies={}
        )

    def uses_only(self, operators: frozenset[int]) -> bool:
        trees = (self.to_user(variable(index)) for index in range(len(self.groups)))
        return {node.token for tree in trees for node in tree.walk() if node.children} <= operators

    def orientations(self) -> list["ChangeOfVariables"]:
        """Itself, and with its first products upside down. The rows cannot tell a/b from b/a."""
        products = [
            group for group in self.groups if group.tree().token in (op.MUL.token, op.DIV.token)
        ]
        choices = [
            (group, Expression(call(op.DIV, frozen(1), group.tree())))
            if group in products[:2]
            else (group,)
            for group in self.groups
        ]
        return [ChangeOfVariables(groups, self.prefactor) for groups in itertools.product(*choices)]

    def to_user(self, tree: Node) -> Node:
        def spelt(leaf: Node) -> Node:
            return leaf if leaf.is_number else self.groups[leaf.token - op.FIRST_VARIABLE].tree()

        return call(op.MUL, self.prefactor.tree(), tree.map_leaves(spelt))

    def from_user(self, tree: Node) -> Node:
        """A sound formula keeps its form when the columns that all groups share are set to 1."""
        columns = {}
        for index, group in reversed(list(enumerate(self.groups))):
            for column, power in group.powers[:1]:
                columns[column] = monomial(None, {index: 1 / power})
        return tree.map_leaves(
            lambda n: n if n.is_number else columns.get(n.token - op.FIRST_VARIABLE, constant(1))
        )


def monomial(rest: Node | None, powers: dict[int, float]) -> Node:
    """`rest` times these powers of columns."""

    def raised(column: int, power: float) -> Node:
        if operator := {2: op.SQUARE, 3: op.CUBE, 0.5: op.SQRT}.get(power):
            return call(operator, variable(column))
        return variable(column) if power == 1 else call(op.POW, variable(column), frozen(power))

    times = functools.partial(call, op.MUL)
    above = ([rest] if rest else []) + [raised(c, p) for c, p in powers.items() if p > 0]
    below = [raised(column, -power) for column, power in powers.items() if power < 0]
    tree = functools.reduce(times, above or [frozen(1)])
    return call(op.DIV, tree, functools.reduce(times, below)) if below else tree


def product_of(powers: dict[Node, float]) -> Node:
    """The same for powers of any formulas."""
    bases = list(powers)
    return monomial(None, dict(enumerate(powers.values()))).map_leaves(
        lambda leaf: leaf if leaf.is_number else bases[leaf.token - op.FIRST_VARIABLE]
    )


def dimensionless_groups(sample: "Problem", dimensions: Dimensions) -> list[ChangeOfVariables]:
    """The simplest choices of shared columns, first those that are defined on the most rows."""
    if dimensions.lacking():
        return []
    rng, powers = np.random.default_rng(0), dimensions.powers[:-1]
    usable = [column for column in range(len(powers)) if sample.columns[column].any()]
    rated = []
    for shared in {_independent(powers, rng.permutation(usable).tolist()) for _ in range(DRAWS)}:
        substitution = _substitution(
            sample, dimensions, shared, [column for column in usable if column not in shared]
        )
        if substitution and (rows := np.count_nonzero(substitution.reduced(sample).weights > 0)):
            products = (substitution.prefactor, *substitution.groups)
            weight = sum(abs(p) + p % 1 * 4 for product in products for _, p in product.powers)
            rated.append((-round(rows / sample.rows, 1), weight, shared, substitution))
    substitutions = [entry[-1] for entry in sorted(rated) if entry[0] == min(rated)[0]][
        :MOST_SUBSTITUTIONS
    ]
    # Every second frame also offers the others' groups, one of which the law may use whole.
    others = sorted(
        {g for substitution in substitutions for g in substitution.groups},
        key=lambda g: (len(g.powers), g),
    )
    return [
        _widened(substitution, others, rng) if index % 2 else substitution
        for index, substitution in enumerate(
            (substitutions * MOST_SUBSTITUTIONS)[:MOST_SUBSTITUTIONS]
        )
    ]


def _independent(powers: np.ndarray, order: list[int]) -> tuple[int, ...]:
    chosen: list[int] = []
    for column in order if powers.size else ():
        if len(chosen) < powers.shape[1] and np.linalg.matrix_rank(powers[[*chosen, column]]) > len(
            chosen
        ):
            chosen.append(column)
    return tuple(sorted(chosen))


def _substitution(
    sample: "Problem", dimensions: Dimensions, shared: tuple[int, ...], others: list[int]
) -> ChangeOfVariables | None:
    def exponents(row: int) -> list[Fraction] | None:
        given, wanted = dimensions.powers[list(shared)].T, dimensions.powers[row]
        solved = np.linalg.lstsq(given, wanted)[0] if shared else np.zeros(0)
        is_met = np.allclose(given @ solved, wanted)
        return (
            [Fraction(exponent).limit_denominator(60) for exponent in solved.tolist()]
            if is_met
            else None
        )

    def product(powers: dict[int, Fraction], per: float = 1.0) -> Product:
        kept = tuple((column, float(power)) for column, power in powers.items() if power)
        factor = math.prod(float(dimensions.sizes[c]) ** p for c, p in kept) / per
        return Product(kept, 1.0 if math.isclose(factor, 1, rel_tol=1e-12) else factor)

    if (wanted := exponents(-1)) is None:
        return None
    groups = []
    for column in others:
        solution = exponents(column) or []
        # Whole powers read better, but an even one would lose a column's sign.
        whole = (
            math.lcm(*(e.denominator for e in solution)) if sample.columns[column].min() >= 0 else 1
        )
        below = {other: -e * whole for other, e in zip(shared, solution, strict=True)}
        groups.append(product({column: Fraction(whole)} | below))
    prefactor = product(dict(zip(shared, wanted, strict=True)), float(dimensions.sizes[-1]))
    return ChangeOfVariables(tuple(groups) or (Product(()),), prefactor)


def _widened(
    substitution: ChangeOfVariables, others: list[Product | Expression], rng: np.random.Generator
) -> ChangeOfVariables:
    def columns(group: Product | Expression) -> frozenset[int]:
        return frozenset(column for column, _ in group.powers)

    taken = set(map(columns, substitution.groups))
    new = list({columns(group): group for group in others if columns(group) not in taken}.values())
    count = max(0, min(MOST_GROUPS - len(substitution.groups), len(substitution.groups), len(new)))
    drawn = rng.choice(len(new), count, replace=False).tolist() if count else []
    return ChangeOfVariables(
        (*substitution.groups, *(new[index] for index in drawn)), substitution.prefactor
    )


def cleared(tree: Node, is_positive: Any) -> Node:
    """With no column left in the denominator of a term: (a/b - 1)**2 becomes (a - b)**2/b**2."""

    def split(node: Node) -> tuple[Node | None, dict[int, float]]:
        if not node.children:
            return (node, {}) if node.is_number else (None, {node.token - op.FIRST_VARIABLE: 1.0})
        parts = [split(child) for child in node.children]
        (left, left_powers), (right, other) = parts[0], parts[-1]
        if node.token in (op.MUL.token, op.DIV.token):
            sign = 1 if node.token == op.MUL.token else -1
            powers = {
                c: left_powers.get(c, 0) + sign * other.get(c, 0) for c in left_powers | other
            }
            return (node._replace(children=(left or frozen(1), right)) if right else left), powers
        operator = op.BY_TOKEN[node.token]
        may_factor = operator in (op.ADD, op.SUB) or is_positive[list(left_powers | other)].all()
        if operator.arity == 2 and (degree := operator.degree) is not None and may_factor:
            common = {c: min(left_powers.get(c, 0), other.get(c, 0)) for c in left_powers | other}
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
