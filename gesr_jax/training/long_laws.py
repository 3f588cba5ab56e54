"""Laws that a search tends to miss: nested sums, and textbook forms of products of columns."""

import functools
import random
from collections.abc import Sequence

from gesr_jax.editors.symbols import COLUMNS
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, skeleton, variable
from gesr_jax.selection.corpus import textbook_formulas
from gesr_jax.training.formulas import Laws, number
from gesr_jax.training.skeletons import is_benchmark

_POWERS = (op.POW, op.SQUARE, op.CUBE, op.SQRT)


class NestedLaws(Laws):
    """Sums of products, whose factors may be roots, reciprocals or functions of further sums.

    There are few columns, so most occur several times.
    """

    def __init__(self, rng: random.Random, operators: Sequence[op.Primitive]) -> None:
        super().__init__(rng, operators)
        arithmetic = (op.ADD, op.SUB, op.MUL, op.DIV, op.POW)
        self.pairings = [o for o in operators if o.arity == 2 and o not in arithmetic]
        self.columns, self.unround = 1, 0.0

    def draw(self) -> Node:
        self.columns = self.pick({1: 1, 2: 3, 3: 4, 4: 4, 5: 3, 6: 2, 7: 1.5, 8: 0.5})
        self.unround = self.rng.choice([0, 0.15, 0.4, 0.8])  # the share of terms with a coefficient
        mentions = self.rng.randint(max(self.columns, 4), self.pick({8: 3, 11: 2, 16: 1}))
        return (self.terms if self.rng.random() < 0.6 else self.factors)(mentions)

    def terms(self, mentions: int) -> Node:
        shares = self.shares(mentions, self.pick({2: 5, 3: 3, 4: 1.2, 5: 0.3}))
        terms = [self.scaled(self.factors(share), self.unround) for share in shares]
        if len(terms) == 1 or self.rng.random() < 0.2:
            terms.append(number(self.rng) if self.unround else constant(1))
        self.rng.shuffle(terms)
        return self.join(terms, op.ADD, op.SUB)

    def factors(self, mentions: int) -> Node:
        shares = self.shares(mentions, self.pick({1: 2, 2: 4, 3: 3, 4: 1.5}))
        tree, *others = map(self.factor, shares)
        for other in others:
            tree = call(op.DIV if self.rng.random() < 0.3 else op.MUL, tree, other)
        return tree

    def factor(self, mentions: int) -> Node:
        if mentions == 1 and self.rng.random() < 0.88:
            column = variable(self.rng.randrange(self.columns))
            wrap = self.pick({None: 14, self.power: 4, self.function: 2})
            return wrap(column) if wrap else column
        kinds = {"sum": 2.5, "root": 1.5, "reciprocal": 1.2, "power": 1.2, "function": 4}
        kind = self.pick(kinds | {"pair": 0.25 * bool(self.pairings and mentions > 1)})
        if kind == "pair":
            operator = self.rng.choice(self.pairings)
            return call(operator, *map(self.factors, self.shares(mentions, 2)))
        if kind == "function" and self.rng.random() < 0.45:
            return self.function(self.scaled(self.factors(mentions), self.unround))
        inner = self.terms(mentions)
        if kind == "reciprocal":
            return call(op.DIV, constant(1), inner)
        if kind == "root":
            return call(op.SQRT, inner)
        return inner if kind == "sum" else getattr(self, kind)(inner)


class CorpusLaws(Laws):
    """A form of the prior's corpus with new constants, and products in place of some variables."""

    def __init__(self, rng: random.Random, operators: Sequence[op.Primitive]) -> None:
        super().__init__(rng, operators)
        self.forms = _forms(frozenset(operator.token for operator in (*operators, *_POWERS)))

    def draw(self) -> Node:
        form = self.rng.choice(self.forms)
        form = form.with_free_values(number(self.rng).value for _ in form.free_values())
        unused = list(range(COLUMNS))

        def column(_: int) -> Node:
            is_new = len(unused) == COLUMNS or (unused and self.rng.random() < 0.85)
            return variable(unused.pop(0) if is_new else self.rng.randrange(COLUMNS - len(unused)))

        def monomial(counts: dict[int, float]) -> Node:
            return self.product(self.pick(counts), depth=3).map_columns(column)

        arguments = {
            old: monomial({2: 2, 3: 1}) if self.rng.random() < 0.5 else column(old)
            for old in form.columns()
        }
        tree = form.map_columns(arguments.__getitem__)
        if self.rng.random() < 0.4:
            tree = call(op.MUL, monomial({1: 3, 2: 2, 3: 1}), tree)
        if self.rng.random() < 0.15:
            tree = call(op.ADD, tree, self.scaled(monomial({1: 1, 2: 1}), 0.7))
        return tree


@functools.cache
def _forms(operators: frozenset[int]) -> list[Node]:
    """Each once, since the corpus repeats the simplest most. Those of benchmarks are left out."""
    distinct = {skeleton(form): form for form in textbook_formulas()}.values()
    usable = (f for f in distinct if all(n.token in operators for n in f.walk() if n.children))
    return [form for form in usable if not is_benchmark(form)]
