"""The normal form in exact arithmetic, multiplied out, so that equal formulas look alike.

It stands in for `sympy.simplify`, with work that is counted and so bounded. Variables are real, and
a rewrite may hold only where both of its sides are defined.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from gesr_jax.algebra import normal_form
from gesr_jax.algebra.arithmetic import Number, as_float, as_fraction, raised
from gesr_jax.algebra.normal_form import GROUP, Base, Product, Sum, Term, add, collected, scaled
from gesr_jax.language import operators as op

MAX_TERMS = 32  # a product that would have more is left as a product
MAX_WORK = 20_000  # nodes handled while multiplying out and dividing


class TooMuchWork(Exception):
    pass


class ExactAlgebra(normal_form.Algebra):
    """Products stay collected until `finished`, so that their grouping cannot matter."""

    one = Fraction(1)
    max_exponent = 300
    convert = staticmethod(as_fraction)

    def __init__(self, precision: int, drops_small: bool, multiplies_out: bool) -> None:
        super().__init__(lambda base: False, expand=False)
        self._negligible = Fraction(1, 10**precision)
        self._drops_small, self._multiplies_out, self._work = drops_small, multiplies_out, 0

    def apply(self, operator: op.Primitive, *arguments: Sum) -> Sum:
        exponent = normal_form.exponent_of(operator)
        if operator is op.POW:
            exponent = normal_form.as_number(self.finished(arguments[1]))
        if operator in (op.MUL, op.DIV):
            return super().apply(operator, *arguments)
        if exponent is not None and exponent % 1 == 0:
            return self.power(arguments[0], Fraction(exponent))
        arguments = tuple(map(self.finished, arguments))
        if None not in (numbers := [normal_form.as_number(argument) for argument in arguments]):
            if operator is op.LOG and numbers[0] == 0:
                raise ArithmeticError("the logarithm of 0 is undefined")
            return self.folded(operator, np.array([as_float(value) for value in numbers]))
        if operator is op.RELU:
            operator, arguments = op.MAX, ((), *arguments)
        if operator in (op.MIN, op.MAX):
            low, high = sorted(arguments)
            return low if low == high else self.function(operator.token, low, high)
        return super().apply(operator, *arguments)

    def sum(self, terms: Iterable[Term]) -> Sum:
        """All of a sum at once, since identities between its terms depend on which are there."""
        form = _without_pythagoras(collected(terms))
        return self._tidied(self._cancelled(form) if self._multiplies_out else form)

    def finished(self, form: Sum) -> Sum:
        return self._tidied(self._finished_term(*form[0]) if len(form) == 1 else form)

    def magnitude(self, total: Sum) -> Sum:
        unit = scaled(total, 1 / total[-1][1])
        is_plain = len(unit) == 1 and all(
            base.token in (op.ABS.token, op.EXP.token) or exponent % 2 != 1
            for base, exponent in unit[0][0]
        )
        return scaled(unit if is_plain else self.function(op.ABS.token, unit), abs(total[-1][1]))

    def log(self, argument: Sum) -> Sum:
        lead = abs(argument[-1][1])
        unit, offset = scaled(argument, 1 / lead), self.apply(op.LOG, normal_form.number(lead))
        is_monic = len(unit) == 1 and unit[0][1] == 1
        if is_monic and (inner := normal_form.only_base(unit[0][0], op.EXP.token)):
            return add(offset, inner.arguments[0])
        return add(offset, self.function(op.LOG.token, unit))

    def quarter_turns(self, argument: Sum) -> tuple[int, Sum]:
        """Only a phase that is a whole number of them is taken out."""
        turns = as_float(dict(argument).get((), 0)) / (math.pi / 2)
        is_whole = 0.5 < abs(turns) < 100 and math.isclose(turns, round(turns), rel_tol=1e-14)
        return (round(turns), argument[1:]) if is_whole else (0, argument)

    def has_roots(self, base: Base, exponent: Number) -> bool:
        return bool(exponent % 2) or base.token == op.ABS.token

    def leading(self, total: Sum) -> Number:
        return total[-1][1]

    def _tidied(self, form: Sum) -> Sum:
        """Drops negligible terms, and makes whole the numbers that are so within the precision."""
        # Small must also mean small beside the other terms, or 6.6e-34*f would vanish.
        floor = self._negligible * min(1, max((abs(c) for _, c in form), default=1))
        return collected(
            (tuple((base, self._snapped(e)) for base, e in product), self._snapped(coefficient))
            for product, coefficient in form
            if abs(coefficient) >= floor or not self._drops_small
        )

    def _snapped(self, value: Fraction) -> Fraction:
        if value.denominator == 1:
            return value
        whole = round(value)
        return Fraction(whole) if abs(value - whole) < 5 * self._negligible * abs(whole) else value

    def _finished_term(self, product: Product, coefficient: Number) -> Sum:
        form = self.term(*_with_reduced_denominators(_with_tangents(product), coefficient))
        for sign in (-1, 1):
            if len(form) == 1 and self._multiplies_out:
                form = self._multiplied_out(*form[0], sign)
        return form

    def _multiplied_out(self, product: Product, coefficient: Number, sign: int) -> Sum:
        """The brackets above (1) or below (-1) the line, if their product has few terms."""
        powers = ((b, e) for b, e in product if b.token == GROUP and e % 1 == 0 and e * sign > 0)
        brackets = {base: int(abs(exponent)) for base, exponent in powers}
        counts = (math.comb(len(b.arguments[0]) + n - 1, n) for b, n in brackets.items())
        fewest = 1 if sign > 0 else 2  # a lone denominator is multiplied out already
        if not fewest <= sum(brackets.values()) <= MAX_TERMS or math.prod(counts) > MAX_TERMS:
            return ((product, coefficient),)
        rest: Sum = ((tuple(f for f in product if f[0] not in brackets), coefficient),)
        factors = [base.arguments[0] for base, count in brackets.items() for _ in range(count)]
        start = rest if sign > 0 else normal_form.number(self.one)
        form = functools.reduce(self._distributed, factors, start)
        form = self.sum(form)
        return form if sign > 0 else self.apply(op.DIV, rest, form)

    def _distributed(self, left: Sum, right: Sum) -> Sum:
        self._spend(len(right) * _weight(left) + len(left) * (_weight(right) + 4 * len(right)))
        return add(*(self._finished_term(p + q, c * d) for p, c in left for q, d in right))

    def _cancelled(self, form: Sum) -> Sum:
        """Divides out each denominator that the terms above it are a multiple of."""
        fractions: dict[Base, list[Term]] = defaultdict(list)
        kept: list[Term] = []
        for term in form:
            below = [base for base, exponent in term[0] if base.token == GROUP and exponent == -1]
            (fractions[below[0]] if below else kept).append(term)
        for bracket, terms in fractions.items():
            divisor, quotient = bracket.arguments[0], None
            if 1 < len(terms) <= MAX_TERMS:
                dividend = collected((collected([*p, (bracket, 1)]), c) for p, c in terms)
                self._spend(4 * (_weight(dividend) + _weight(divisor)))
                quotient = _quotient(dividend, divisor)
            kept += add(*(self._finished_term(*term) for term in quotient)) if quotient else terms
        return collected(kept)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise TooMuchWork


def _weight(form: Sum) -> int:
    """About the number of nodes, and so the cost of comparing or hashing the form."""
    bases = [base for product, _ in form for base, _ in product]
    return len(form) + len(bases) + sum(_weight(inner) for b in bases for inner in b.arguments)


def _divided(product: Product, by: Product) -> Product:
    return collected([*product, *((base, -exponent) for base, exponent in by)])


def _with_tangents(product: Product) -> Product:
    """Replaces sin(u)/cos(u) by tan(u)."""
    powers = dict(collected(product))
    for sine in [base for base in powers if base.token == op.SIN.token]:
        if powers.get(cosine := sine._replace(token=op.COS.token)) == -powers[sine]:
            tangent = sine._replace(token=op.TAN.token)
            powers[tangent] = powers.get(tangent, 0) + powers.pop(sine)
            del powers[cosine]
    return tuple(powers.items())


def _with_reduced_denominators(product: Product, coefficient: Number) -> Term:
    """Replaces 1/(x*y + x) by 1/x/(y + 1)."""
    factors = []
    for base, exponent in product:
        if base.token == GROUP and exponent < 0 and exponent % 1 == 0:
            rows = [dict(powers) for powers, _ in base.arguments[0]]
            named = {b for row in rows for b in row if b.token == normal_form.NAMED}
            variables = [b for b in named if not b.arguments]
            common = collected((b, min(row.get(b, 0) for row in rows)) for b in variables)
            inner = collected((_divided(p, common), c) for p, c in base.arguments[0])
            factors += [(b, e * exponent) for b, e in common]
            lead = inner[-1][1]  # dividing may have changed which term is last
            base = Base(GROUP, (scaled(inner, 1 / lead),))
            coefficient *= raised(lead, exponent)
        factors.append((base, exponent))
    return tuple(factors), coefficient


def _quotient(above: Sum, below: Sum) -> list[Term] | None:
    """Long division, if it leaves no remainder after a few steps."""
    bases = sorted({base for product, _ in above + below for base, _ in product})

    def degrees(term: Term) -> list[Number]:
        powers = dict(term[0])
        return [powers.get(base, 0) for base in bases]

    lead, lead_coefficient = max(below, key=degrees)
    terms = []
    for _ in range(8):
        product, coefficient = max(above, key=degrees)
        product, coefficient = _divided(product, lead), coefficient / lead_coefficient
        terms.append((product, coefficient))
        above = add(above, tuple((collected(product + p), -coefficient * c) for p, c in below))
        if not above:
            return terms
    return None


def _without_pythagoras(form: Sum) -> Sum:
    """Replaces a*sin(u)**2 + a*cos(u)**2 by a."""
    terms, merged = dict(form), []
    for product, coefficient in form:
        for sine in [base for base, e in product if base.token == op.SIN.token and e >= 2]:
            rest = _divided(product, ((sine, Fraction(2)),))
            partner = collected([*rest, (sine._replace(token=op.COS.token), Fraction(2))])
            if product in terms and terms.get(partner) == coefficient:
                del terms[product], terms[partner]
                merged.append((rest, coefficient))
    return collected([*terms.items(), *merged]) if merged else form
