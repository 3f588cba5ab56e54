"""A normal form in which like terms and factors meet: sums of products of powers.

SymPy's simplifiers do not aim at the fewest nodes, cannot use the signs that the data shows, and
take too long for the hundreds of rewrites in one polish.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gesr_jax.algebra.arithmetic import (
    Number,
    are_in_whole_ratio,
    as_float,
    checked,
    nonzero,
    plus,
    raised,
)
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node

MAX_TERMS = 40  # expansion stops here
GROUP = op.PAD  # the token of a bracketed sum
NAMED = -1  # of a variable or function that is known by its name alone
_THRESHOLDS = (op.STEP.token, op.RELU.token)


class Base(NamedTuple):
    """A variable, a function of sums, or a bracketed sum."""

    token: int
    arguments: tuple[Sum, ...] = ()
    name: str = ""  # read only under NAMED


Product = tuple[tuple[Base, Number], ...]  # bases and their exponents, sorted
Term = tuple[Product, Number]  # with its coefficient
Sum = tuple[Term, ...]  # sorted, so a constant term comes first; zero is ()


def number(value: Number) -> Sum:
    return (((), checked(value)),) if value else ()


def as_number(total: Sum) -> Number | None:
    if not total:
        return 0.0
    return total[0][1] if len(total) == 1 and not total[0][0] else None


def add(*sums: Sum) -> Sum:
    return collected(term for total in sums for term in total)


def scaled(total: Sum, factor: Number) -> Sum:
    return tuple([(product, nonzero(c * factor)) for product, c in total]) if factor else ()


def single(base: Base, one: Number = 1.0) -> Sum:
    return ((((base, one),), one),)


def only_base(product: Product, token: int) -> Base | None:
    """The base, if the product is just one base with this token."""
    is_lone = len(product) == 1 and product[0][0].token == token and product[0][1] == 1
    return product[0][0] if is_lone else None


def exponent_of(operator: op.Primitive) -> float | None:
    """If the operator is a plain power. An odd root is not, since it keeps a negative sign."""
    return None if operator.parity and (operator.power or 0) % 1 else operator.power


def leading_coefficient(terms: Sequence[Term]) -> Number:
    """The one to take out of a bracket: that of u in u - c, or the commonest, or the largest.

    But if another leaves more of them round, it is that: u + 2*v + 2.4, not 0.42*u + 0.83*v + 1.
    """
    sizes = [abs(c) for _, c in terms]
    is_shift = len(terms) == 2 and not terms[0][0]
    if is_shift and sizes[0] != sizes[1]:
        return terms[1][1]
    usual = max((c for _, c in terms), key=lambda c: (sizes.count(abs(c)), abs(c), c))
    if len(terms) < 3 or sizes.count(abs(usual)) > 1:
        return usual
    counts = {size: sum(are_in_whole_ratio(size, other) for other in sizes) for size in sizes}
    roundest = max((c for _, c in terms), key=lambda c: (counts[abs(c)], -abs(c), c))
    return roundest if counts[abs(roundest)] > counts[abs(usual)] else usual


def collected(pairs: Iterable[tuple[tuple, Number]]) -> tuple:
    """Adds up the numbers of equal keys, and drops those that cancel."""
    totals: dict[tuple, Number] = {}
    for key, value in pairs:
        total = totals.get(key)
        totals[key] = checked(value) if total is None else plus(total, value)
    return tuple(sorted([pair for pair in totals.items() if pair[1]]))


class Algebra:
    """Builds normal forms that have a formula's values on the data.

    `is_positive` says whether a base is never negative there. With `expand`, brackets are
    multiplied out and logarithms of products are split.
    """

    one: Number = 1.0
    max_exponent = math.inf  # a larger constant stays inside exp(x + c)
    convert: Callable[[float], Number] = staticmethod(float)

    def __init__(self, is_positive: Callable[[Base], bool], expand: bool) -> None:
        self.is_positive, self.expand = is_positive, expand

    def read(self, node: Node) -> Sum:
        if not node.children:
            return number(node.value) if node.is_number else single(Base(node.token))
        arguments = [self.read(child) for child in node.children]
        operator, numbers = op.BY_TOKEN[node.token], [as_number(each) for each in arguments]
        if None not in numbers:
            return self.folded(operator, np.array(numbers))
        return self.apply(operator, *arguments)

    def folded(self, operator: op.Primitive, numbers: np.ndarray) -> Sum:
        return number(self.convert(operator.apply(np, *numbers)))

    def apply(self, operator: op.Primitive, *arguments: Sum) -> Sum:
        first, last = arguments[0], arguments[-1]
        if (exponent := exponent_of(operator)) is not None:
            return self.power(first, self.convert(exponent))
        if operator.parity == -1 and operator.degree == 1:  # odd and homogeneous, so linear
            return self.times(first, self.folded(operator, np.ones(1)))
        match operator:
            case op.ADD | op.SUB:
                return add(first, scaled(last, 1 if operator is op.ADD else -1))
            case op.MUL:
                return self.times(first, last)
            case op.DIV:
                return self.times(first, self.power(last, -self.one))
            case op.POW if (exponent := as_number(last)) is not None:
                return self.power(first, exponent)
            case op.POW if (base := as_number(first)) is not None and base > 0:
                return self.exp(scaled(last, self.convert(math.log(as_float(base)))))
            case op.EXP | op.EXPNEG:
                return self.exp(scaled(first, 1 if operator is op.EXP else -1))
            case op.LOG:
                return self.log(first)
            case op.SIN | op.COS:
                return self.sinusoid(operator.token, first)
            case op.ABS:
                return self.magnitude(first)
        return self.function(operator.token, *arguments)

    def function(self, token: int, *arguments: Sum) -> Sum:
        """An odd or even function has the sign taken out of its argument."""
        if token in _THRESHOLDS and (size := abs(self.leading(arguments[0]))) != 1:
            # So that step(2*x - 7) reads step(x - 3.5), in the column's own unit.
            inner = tuple((product, c / size) for product, c in arguments[0])
            factor = size if op.BY_TOKEN[token].degree else self.one
            return scaled(single(Base(token, (inner,)), self.one), factor)
        if (parity := op.BY_TOKEN[token].parity) and arguments[0][-1][1] < 0:
            return scaled(single(Base(token, (scaled(arguments[0], -1),)), self.one), parity)
        return single(Base(token, arguments), self.one)

    def times(self, left: Sum, right: Sum) -> Sum:
        for one, other in ((left, right), (right, left)):
            if (factor := as_number(one)) is not None:
                return scaled(other, factor)
        if not self.expand or len(left) * len(right) > MAX_TERMS:
            left, right = self._as_term(left), self._as_term(right)
        return add(*(self.term(p + q, nonzero(c * d)) for p, c in left for q, d in right))

    def power(self, base: Sum, exponent: Number) -> Sum:
        if exponent in (0, 1):
            return base if exponent else number(self.one)
        if not base:
            return number(0.0 ** as_float(exponent))
        if self.expand and len(base) > 1 and exponent in (2, 3, 4):
            return self.times(base, self.power(base, exponent - 1))
        whole = exponent % 1 == 0
        ((product, coefficient),) = self._as_term(base, keep_sign=not whole)
        signed = [(b, e) for b, e in product if not (whole or self.has_roots(b, e))]
        if not whole and (coefficient < 0 or any(e % 2 for _, e in signed)):
            if not product:
                raise ArithmeticError("a negative number has no real root")
            # The factors have no such power one by one, so they stay under one bracket.
            bracket = Base(GROUP, (((product, coefficient / abs(coefficient)),),))
            return ((((bracket, exponent),), raised(abs(coefficient), exponent)),)
        plain = tuple((b, e * exponent) for b, e in product if (b, e) not in signed)
        sizes = (self.power(self.magnitude(opened(b, self.one)), e * exponent) for b, e in signed)
        return functools.reduce(self.times, sizes, self.term(plain, raised(coefficient, exponent)))

    def has_roots(self, base: Base, exponent: Number) -> bool:
        """Whether (base**exponent)**r is base**(exponent*r) for a fraction r."""
        return self.is_positive(base)

    def magnitude(self, total: Sum) -> Sum:
        for signed in (total, scaled(total, -1)):
            if self.is_positive(Base(GROUP, (signed,))):
                return signed
        return self.function(op.ABS.token, total)

    def exp(self, argument: Sum) -> Sum:
        result, rest = number(self.one), []
        for product, coefficient in argument:
            if not product and abs(coefficient) < self.max_exponent:
                result = scaled(result, nonzero(self.convert(math.exp(coefficient))))
            elif logarithm := only_base(product, op.LOG.token):
                result = self.times(result, self.power(logarithm.arguments[0], coefficient))
            else:
                rest.append((product, coefficient))
        return self.times(result, self.function(op.EXP.token, tuple(rest))) if rest else result

    def log(self, argument: Sum) -> Sum:
        if len(argument) != 1 or argument[0][1] < 0:
            return self.function(op.LOG.token, argument)
        ((product, coefficient),) = argument
        splits = (self.expand or len(product) == 1) and all(self.is_positive(b) for b, _ in product)
        if not splits:
            return self.function(op.LOG.token, argument)
        terms = [number(math.log(coefficient))]
        for base, exponent in product:
            terms.append(scaled(self._log_of_base(base), exponent))
        return add(*terms)

    def _log_of_base(self, base: Base) -> Sum:
        if base.token == op.POW.token and self.is_positive(Base(GROUP, base.arguments[:1])):
            return self.times(base.arguments[1], self.log(base.arguments[0]))
        is_exp = base.token == op.EXP.token
        return base.arguments[0] if is_exp else self.function(op.LOG.token, opened(base))

    def sinusoid(self, token: int, argument: Sum) -> Sum:
        quarters, argument = self.quarter_turns(argument)
        quarters += token == op.COS.token
        shifted = self.function(op.COS.token if quarters % 2 else op.SIN.token, argument)
        return scaled(shifted, -1 if quarters % 4 >= 2 else 1)

    def quarter_turns(self, argument: Sum) -> tuple[int, Sum]:
        """Those in the phase, and the argument without them."""
        quarters = round(dict(argument).get((), 0.0) / (math.pi / 2))
        return quarters, add(argument, number(-quarters * math.pi / 2))

    def leading(self, total: Sum) -> Number:
        return leading_coefficient(total)

    def _as_term(self, total: Sum, keep_sign: bool = False) -> Sum:
        """A sum as one term: a bracket with one coefficient of 1, which spares a constant."""
        if len(total) <= 1:
            return total
        lead = self.leading(total)
        lead = abs(lead) if keep_sign else lead
        inner = tuple((product, c / lead) for product, c in total)
        return scaled(single(Base(GROUP, (inner,)), self.one), lead)

    def term(self, factors: Product, coefficient: Number) -> Sum:
        """Collects like factors, and merges exponentials."""
        growth = add(*(scaled(b.arguments[0], e) for b, e in factors if b.token == op.EXP.token))
        product: Product = collected(pair for pair in factors if pair[0].token != op.EXP.token)
        if growth:
            product = tuple(sorted([*product, (Base(op.EXP.token, (growth,)), self.one)]))
        for index, (base, exponent) in enumerate(product):
            others = product[:index] + product[index + 1 :]
            if _falls_open(base, exponent, alone=not others):
                return self.times(((others, coefficient),), self.power(base.arguments[0], exponent))
        return scaled(((product, self.one),), coefficient)


def _falls_open(base: Base, exponent: Number, alone: bool) -> bool:
    """Whether a bracket, or the bars of an absolute value, do nothing under this exponent."""
    if base.token == GROUP:
        return exponent % 1 == 0 and (len(base.arguments[0]) == 1 or (exponent == 1 and alone))
    return base.token == op.ABS.token and exponent % 2 == 0


def opened(base: Base, one: Number = 1.0) -> Sum:
    return base.arguments[0] if base.token == GROUP else single(base, one)
