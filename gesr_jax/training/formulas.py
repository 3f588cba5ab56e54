"""Random formulas to train on: trees as in the paper, and trees shaped like natural laws."""

import itertools
import random
from collections.abc import Sequence
from typing import Any

from gesr_jax.editors.symbols import COLUMNS
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, variable

_UNNAMED = variable(0)  # stands for any variable until the whole formula is drawn
FUNCTION_WEIGHTS = {
    **{"exp": 2, "expneg": 3, "log": 2.2, "sin": 3, "cos": 3, "tanh": 0.5, "abs": 0.15},
    **{"asin": 0.25, "acos": 0.1, "atan": 0.25, "tan": 0.25, "erf": 0.1},
}
_TYPICAL_FUNCTION = 0.1


def random_tree(
    rng: random.Random, operators: Sequence[op.Primitive], size: int, columns: int
) -> Node:
    """A tree of about that size, as genetic programming starts from."""
    usable = [operator for operator in operators if operator.arity < size]
    if not usable:
        return number(rng) if rng.random() < 0.2 else variable(rng.randrange(columns))
    weights = [operator.weight * operator.arity for operator in usable]
    (operator,) = rng.choices(usable, weights)
    left = size - 1 if operator.arity == 1 else rng.randint(1, size - 2)
    sizes = (left, size - 1 - left)[: operator.arity]
    return call(operator, *(random_tree(rng, operators, nodes, columns) for nodes in sizes))


def number(rng: random.Random) -> Node:
    """A positive constant, round or not."""
    if rng.random() < 0.4:
        return constant(rng.choice([0.25, 0.5, 0.5, 2, 2, 2, 3, 4, 5]))
    return constant(rng.lognormvariate(0, 0.9))


class Laws:
    """Draws products of powers, short sums of such products, and functions of either.

    Every method takes a count of variables to mention, and shares it out among its parts.
    """

    def __init__(self, rng: random.Random, operators: Sequence[op.Primitive]) -> None:
        self.rng = rng
        powers = (op.SQUARE, op.CUBE, op.SQRT)
        self.functions = [o for o in operators if o.arity == 1 and o not in powers]
        self.rates = [FUNCTION_WEIGHTS.get(o.name, _TYPICAL_FUNCTION) for o in self.functions]

    def draw(self) -> Node:
        mentions = self.pick({1: 2, 2: 9, 3: 16, 4: 20, 5: 18, 6: 14, 7: 9, 8: 5, 9: 2, 10: 1})
        is_sum = mentions > 1 and self.rng.random() < 0.3
        tree = self.sum(mentions, 0) if is_sum else self.product(mentions, 0)
        shape = self.rng.random()
        if is_sum and shape < 0.2:
            tree = self.power(tree)
        elif shape > 0.94:
            tree = self.function(tree)
        counts = [mentions, mentions - 1, mentions - 2, 3, 2, 1]
        (distinct,) = self.rng.choices(counts, [48, 22, 10, 4, 8, 8])
        distinct = min(max(distinct, 1), mentions, COLUMNS)
        names = list(range(distinct))
        names += self.rng.choices(names, k=mentions - distinct)
        self.rng.shuffle(names)
        return tree.map_leaves(lambda leaf: variable(names.pop()) if leaf == _UNNAMED else leaf)

    def product(self, mentions: int, depth: int) -> Node:
        factors: list[Node] = []
        richness = (0.5, 0.2, 0.05, 0.0)[min(depth, 3)]
        while mentions:
            if self.rng.random() < richness:
                share = min(mentions, self.pick({1: 4, 2: 4, 3: 2.5, 4: 1.5, 5: 0.7, 6: 0.3}))
                factors.append(self.compound(share, depth + 1))
                richness *= 0.35
            else:
                share = 1
                factors.append(self.power(_UNNAMED) if self.rng.random() < 0.22 else _UNNAMED)
            mentions -= share
        self.rng.shuffle(factors)
        if self.rng.random() < (0.12 if len(factors) == 1 else 0.04):
            return call(op.DIV, constant(1), self.join(factors, op.MUL, op.DIV))
        return self.join(factors, op.MUL, op.DIV)

    def join(self, parts: list[Node], operator: op.Primitive, inverse: op.Primitive) -> Node:
        tree = parts[0]
        for part in parts[1:]:
            tree = call(inverse if self.rng.random() < 0.42 else operator, tree, part)
        return tree

    def compound(self, mentions: int, depth: int) -> Node:
        if self.rng.random() < 0.42:
            applied = self.function(self.argument(mentions, depth))
            return call(op.SQUARE, applied) if self.rng.random() < 0.1 else applied
        total = self.sum(mentions, depth)
        return self.power(total) if self.rng.random() < 0.4 else total

    def argument(self, mentions: int, depth: int) -> Node:
        if self.rng.random() < (0.3 if mentions > 1 else 0.12):
            return self.sum(mentions, depth + 1)
        return self.scaled(self.product(mentions, depth + 1), 0.4)

    def sum(self, mentions: int, depth: int) -> Node:
        count = min(mentions, self.pick({1: 4 * bool(depth), 2: 6, 3: 2, 4: 0.6, 5: 0.2}))
        coefficients = self.rng.choice([0, 0, 0.3, 0.9])
        if count > 1 and mentions % count == 0 and self.rng.random() < 0.35:
            terms = [self.term(mentions // count, depth)] * count  # alike, in other variables
        else:
            terms = [self.term(share, depth) for share in self.shares(mentions, count)]
        terms = [self.scaled(term, coefficients) for term in terms]
        if count == 1 or (depth and self.rng.random() < 0.2):
            terms.append(number(self.rng) if coefficients else constant(1))
        self.rng.shuffle(terms)
        return self.join(terms, op.ADD, op.SUB)

    def shares(self, mentions: int, parts: int) -> list[int]:
        """At least one each, so there may be fewer parts than were asked for."""
        cuts = sorted(self.rng.sample(range(1, mentions), min(parts, mentions) - 1))
        return [high - low for low, high in itertools.pairwise([0, *cuts, mentions])]

    def term(self, mentions: int, depth: int) -> Node:
        kind = self.rng.random()
        if kind < 0.16 and depth < 3:
            return self.function(self.argument(mentions, depth + 1))
        if kind < 0.26 and mentions > 1 and depth < 3:
            inner = self.sum if self.rng.random() < 0.5 else self.product
            return call(op.SQUARE, inner(mentions, depth + 2))
        return self.product(mentions, depth + 1)

    def power(self, base: Node) -> Node:
        exponent = self.pick({2: 10, 0.5: 5, 3: 2.5, 4: 0.8, 1.5: 0.5, 5: 0.3, 0: 2})
        unround = constant(self.rng.uniform(0.15, 2.9))
        return call(op.POW, base, frozen(exponent) if exponent else unround)

    def function(self, argument: Node) -> Node:
        if not self.functions:
            return self.power(argument)
        return call(self.rng.choices(self.functions, self.rates)[0], argument)

    def scaled(self, tree: Node, chance: float) -> Node:
        return call(op.MUL, number(self.rng), tree) if self.rng.random() < chance else tree

    def pick(self, weights: dict[Any, float]) -> Any:
        return self.rng.choices(list(weights), list(weights.values()))[0]
