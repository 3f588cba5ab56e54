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

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node

MAX_TERMS = 40  # expansion stops here
GROUP = op.PAD  # the token of a bracketed sum


class Base(NamedTuple):
    """A variable, a function of sums, or a bracketed sum."""

    token: int
    arguments: tuple[Sum, ...] = ()


Product = tuple[tuple[Base, float], ...]  # bases and their exponents, sorted
Sum = tuple[tuple[Product, float], ...]  # products and their coefficients, sorted

_ODD = {o.token for o in op.OPERATORS if o.parity == -1}
_EVEN = {o.token for o in op.OPERATORS if o.parity == 1}
_POWERS = {op.SQUARE.token: 2.0, op.CUBE.token: 3.0, op.SQRT.token: 0.5}


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise ArithmeticError("a constant part of the formula is undefined or too large")
    return float(value)


def _in_range(value: float) -> float:
    """For a value that can be 0 only by underflow."""
    return _finite(value or math.nan)


def number(value: float) -> Sum:
    return (((), _finite(value)),) if value else ()


def as_number(total: Sum) -> float | None:
    if not total:
        return 0.0
    return total[0][1] if len(total) == 1 and not total[0][0] else None


def add(*sums: Sum) -> Sum:
    return _collected(term for total in sums for term in total)


def scaled(total: Sum, factor: float) -> Sum:
    return tuple((product, _in_range(c * factor)) for product, c in total) if factor else ()


def single(base: Base, exponent: float = 1.0) -> Sum:
    return ((((base, exponent),), 1.0),)


def leading_coefficient(terms: Sequence[tuple[Product, float]]) -> float:
    """The one to take out of a bracket: that of x in x - c, or the commonest, or the largest."""
    sizes = [abs(c) for _, c in terms]
    is_shift = len(terms) == 2 and not terms[0][0] and [e for _, e in terms[1][0]] == [1]
    if is_shift and sizes[0] != sizes[1]:
        return terms[1][1]
    return max((c for _, c in terms), key=lambda c: (sizes.count(abs(c)), abs(c), c))


def _collected(pairs: Iterable[tuple[tuple, float]]) -> tuple:
    """Adds up the numbers of equal keys. What cancels to rounding error is dropped."""
    totals: dict[tuple, float] = {}
    for key, value in pairs:
        total = _finite(totals.get(key, 0.0) + value)
        totals[key] = 0.0 if abs(total) < 1e-13 * abs(value) else total
    return tuple(sorted(pair for pair in totals.items() if pair[1]))


class Algebra:
    """Builds normal forms that have a formula's values on the data.

    `is_positive` says whether a base is never negative there. With `expand`, brackets are
    multiplied out and logarithms of products are split.
    """

    def __init__(self, is_positive: Callable[[Base], bool], expand: bool) -> None:
        self.is_positive, self.expand = is_positive, expand

    def read(self, node: Node) -> Sum:
        if not node.children:
            return number(node.value) if node.is_number else single(Base(node.token))
        arguments = [self.read(child) for child in node.children]
        operator, first, last = op.BY_TOKEN[node.token], arguments[0], arguments[-1]
        numbers = [as_number(argument) for argument in arguments]
        if None not in numbers:
            return number(operator.apply(np, *np.array(numbers)))
        match operator:
            case op.ADD | op.SUB:
                return add(first, scaled(last, 1 if operator is op.ADD else -1))
            case op.NEG:
                return scaled(first, -1)
            case op.INV:
                return self.power(first, -1.0)
            case op.MUL | op.DIV:
                return self.times(first, last if operator is op.MUL else self.power(last, -1.0))
            case op.SQUARE | op.CUBE | op.SQRT:
                return self.power(first, _POWERS[node.token])
            case op.POW if numbers[1] is not None:
                return self.power(first, numbers[1])
            case op.POW if numbers[0] is not None and numbers[0] > 0:
                return self.exp(scaled(last, math.log(numbers[0])))
            case op.EXP | op.EXPNEG:
                return self.exp(scaled(first, 1 if operator is op.EXP else -1))
            case op.LOG:
                return self.log(first)
            case op.SIN | op.COS:
                return self.wave(node.token, first)
            case op.ABS:
                return self.magnitude(first)
        return _function(node.token, *arguments)

    def times(self, left: Sum, right: Sum) -> Sum:
        for one, other in ((left, right), (right, left)):
            if (factor := as_number(one)) is not None:
                return scaled(other, factor)
        if not self.expand or len(left) * len(right) > MAX_TERMS:
            left, right = self._as_term(left), self._as_term(right)
        return add(*(self._term(p + q, _in_range(c * d)) for p, c in left for q, d in right))

    def power(self, base: Sum, exponent: float) -> Sum:
        if exponent in (0, 1):
            return base if exponent else number(1)
        if not base:
            return number(0.0**exponent)
        if self.expand and len(base) > 1 and exponent in (2, 3, 4):
            return self.times(base, self.power(base, exponent - 1))
        whole = exponent.is_integer()
        ((product, coefficient),) = self._as_term(base, keep_sign=not whole)
        signed = [(b, e) for b, e in product if not (whole or self.is_positive(b))]
        if not whole and (coefficient < 0 or any(e % 2 for _, e in signed)):
            # The factors have no such power of their own, so they stay under one bracket.
            inner = ((product, math.copysign(1, coefficient)),)
            return scaled(
                single(Base(GROUP, (inner,)), exponent), _in_range(abs(coefficient) ** exponent)
            )
        plain = tuple((b, e * exponent) for b, e in product if (b, e) not in signed)
        sizes = (self.power(self.magnitude(opened(b)), e * exponent) for b, e in signed)
        return functools.reduce(
            self.times, sizes, self._term(plain, _in_range(coefficient**exponent))
        )

    def magnitude(self, total: Sum) -> Sum:
        for signed in (total, scaled(total, -1)):
            if self.is_positive(Base(GROUP, (signed,))):
                return signed
        return _function(op.ABS.token, total)

    def exp(self, argument: Sum) -> Sum:
        result, rest = number(1), []
        for product, coefficient in argument:
            if not product:
                result = scaled(result, _in_range(math.exp(coefficient)))
            elif len(product) == 1 and product[0][0].token == op.LOG.token and product[0][1] == 1:
                result = self.times(result, self.power(product[0][0].arguments[0], coefficient))
            else:
                rest.append((product, coefficient))
        return self.times(result, single(Base(op.EXP.token, (tuple(rest),)))) if rest else result

    def log(self, argument: Sum) -> Sum:
        if len(argument) != 1 or argument[0][1] < 0:
            return _function(op.LOG.token, argument)
        ((product, coefficient),) = argument
        splits = (self.expand or len(product) == 1) and all(self.is_positive(b) for b, _ in product)
        if not splits:
            return _function(op.LOG.token, argument)
        parts = [
            base.arguments[0]
            if base.token == op.EXP.token
            else _function(op.LOG.token, opened(base))
            for base, _ in product
        ]
        weighted = (scaled(part, e) for part, (_, e) in zip(parts, product, strict=True))
        return add(number(math.log(coefficient)), *weighted)

    def wave(self, token: int, argument: Sum) -> Sum:
        """A sine or cosine, with its phase brought within an eighth of a turn."""
        phase = dict(argument).get((), 0.0)
        quarters = round(phase / (math.pi / 2))
        argument = add(argument, number(-quarters * math.pi / 2))
        quarters += token == op.COS.token
        wave = _function(op.COS.token if quarters % 2 else op.SIN.token, argument)
        return scaled(wave, -1 if quarters % 4 >= 2 else 1)

    def _as_term(self, total: Sum, keep_sign: bool = False) -> Sum:
        """A sum as one term: a bracket with one coefficient of 1, which spares a constant."""
        if len(total) <= 1:
            return total
        lead = leading_coefficient(total)
        lead = abs(lead) if keep_sign else lead
        inner = tuple((product, c / lead) for product, c in total)
        return scaled(single(Base(GROUP, (inner,))), lead)

    def _term(self, factors: Product, coefficient: float) -> Sum:
        growth = add(*(scaled(b.arguments[0], e) for b, e in factors if b.token == op.EXP.token))
        product: Product = _collected(pair for pair in factors if pair[0].token != op.EXP.token)
        if growth:
            product = tuple(sorted([*product, (Base(op.EXP.token, (growth,)), 1.0)]))
        for index, (base, exponent) in enumerate(product):
            others = product[:index] + product[index + 1 :]
            if _falls_open(base, exponent, alone=not others):
                return self.times(((others, coefficient),), self.power(base.arguments[0], exponent))
        return scaled(((product, 1.0),), coefficient)


def _falls_open(base: Base, exponent: float, alone: bool) -> bool:
    """Whether a bracket, or the bars of an absolute value, do nothing under this exponent."""
    if base.token == GROUP:
        return exponent.is_integer() and (len(base.arguments[0]) == 1 or (exponent == 1 and alone))
    return base.token == op.ABS.token and exponent % 2 == 0


def opened(base: Base) -> Sum:
    return base.arguments[0] if base.token == GROUP else single(base)


def _function(token: int, *arguments: Sum) -> Sum:
    if (token in _ODD or token in _EVEN) and arguments[0][-1][1] < 0:
        mirrored = single(Base(token, (scaled(arguments[0], -1),)))
        return scaled(mirrored, -1 if token in _ODD else 1)
    return single(Base(token, arguments))
