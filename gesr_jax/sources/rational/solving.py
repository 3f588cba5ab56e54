"""Solves a relation among monomials for the target, and writes that in few nodes."""

import itertools
import math
import statistics
from collections import defaultdict
from fractions import Fraction

import numpy as np
import sympy

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, frozen, sum_of, values
from gesr_jax.problem.knowledge.substitutions import product_of
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.rational.monomials import Monomials
from gesr_jax.sources.rational.relation import Relation
from gesr_jax.sources.sums import scaled_term

WIDEST = 100  # decades on either side of 1, within which ratios of coefficients stay finite
AGREEMENT = 0.65  # the share of the table's digits in which two equal coefficients agree

Exponents = tuple[int, ...]  # of the bases but the target
Polynomial = dict[Exponents, float]
Powers = dict[Node, float]


def solved(relation: Relation, monomials: Monomials, table: Problem) -> list[Node]:
    """Its smallest form, unless that is a root whose sign differs from row to row."""
    coefficients = relation.coefficients / (monomials.scales**relation.exponents).prod(axis=1)
    numerator, denominator = Polynomial(), Polynomial()
    for (power, *exponents), coefficient in zip(
        relation.exponents.tolist(), coefficients.tolist(), strict=True
    ):
        if power:
            denominator[tuple(exponents)] = coefficient
        else:
            numerator[tuple((monomials.common + exponents).tolist())] = -coefficient
    if not (numerator and denominator and (np.abs(np.log10(np.abs(coefficients))) < WIDEST).all()):
        return []
    trees, tolerance = monomials.trees, monomials.rounding**AGREEMENT
    ratio = _ratio(numerator, denominator, trees, tolerance)
    forms = [_root(*ratio) if monomials.power == 2 else _scaled(*ratio)]
    quotient, rest = _divided(numerator, denominator, tolerance)
    if quotient and rest:
        total = call(
            op.ADD, _sum(quotient, trees), _scaled(*_ratio(rest, denominator, trees, tolerance))
        )
        forms.append(call(op.SQRT, total) if monomials.power == 2 else total)
    signed = (*forms, *(call(op.MUL, frozen(-1), form) for form in forms))
    fitting = (form for form in signed if _meets(form, table))
    return sorted(fitting, key=lambda form: form.size)[:1]


def _meets(tree: Node, table: Problem) -> bool:
    """Roughly, since the coefficients are yet to be refitted."""
    return bool(np.isclose(values(tree, table.columns), table.y, 0.01, 0).mean() > 0.9)


def _ratio(
    numerator: Polynomial, denominator: Polynomial, trees: list[Node], tolerance: float
) -> tuple[float, Powers]:
    """As a number times powers of factors."""
    scale, powers = 1.0, defaultdict[Node, float](float)
    for polynomial, sign in ((numerator, 1), (denominator, -1)):
        common = np.min(list(polynomial), axis=0)
        for tree, power in zip(trees, common.tolist(), strict=True):
            powers[tree] += sign * power
        rest = {tuple((key - common).tolist()): value for key, value in polynomial.items()}
        number, factors = _factors(rest, tolerance)
        scale *= number**sign
        for factor, power in factors:
            unit = statistics.mode(map(abs, factor.values()))
            scale *= unit ** (sign * power)
            powers[_sum({key: c / unit for key, c in factor.items()}, trees)] += sign * power
    return scale, powers


def _factors(
    polynomial: Polynomial, tolerance: float
) -> tuple[float, list[tuple[Polynomial, int]]]:
    """Over the rationals, so one with an unround ratio of coefficients stays whole."""
    unit = min(polynomial.values(), key=abs)
    if len(polynomial) == 1:
        return unit, []
    ratios = {key: value / unit for key, value in polynomial.items()}
    largest = math.ceil(0.1 / math.sqrt(tolerance))  # with more, some fraction matches any number
    fractions = {k: Fraction(r).limit_denominator(largest) for k, r in ratios.items()}
    is_simple = all(math.isclose(fractions[k], r, rel_tol=tolerance) for k, r in ratios.items())
    if not is_simple or max(map(abs, ratios.values())) > largest**2:  # a large float is whole
        return unit, [(ratios, 1)]
    # SymPy's work grows with the variables of the ring, and most bases are not used.
    is_used = np.any(list(ratios), axis=0)
    ring = sympy.ring(f"x:{is_used.sum()}", sympy.QQ)[0]
    used = {tuple(itertools.compress(key, is_used)): value for key, value in fractions.items()}
    number, factors = ring(used).factor_list()
    widening = np.eye(len(is_used), dtype=int)[is_used]
    return unit * float(number), [
        ({tuple((key @ widening).tolist()): float(c) for key, c in factor.items()}, power)
        for factor, power in factors
    ]


def _divided(
    numerator: Polynomial, denominator: Polynomial, tolerance: float
) -> tuple[Polynomial, Polynomial]:
    """The quotient and the remainder, by the multiples of the denominator that it holds whole."""
    quotient, rest = Polynomial(), dict(numerator)
    for key, (lead, lead_value) in itertools.product(numerator, denominator.items()):
        if key in rest and len(denominator) > 1:
            shift, ratio = np.subtract(key, lead), rest[key] / lead_value
            multiple = {
                tuple((shift + k).tolist()): ratio * value for k, value in denominator.items()
            }
            if all(math.isclose(rest.get(k, 0), v, rel_tol=tolerance) for k, v in multiple.items()):
                quotient[tuple(shift.tolist())] = ratio
                rest = {k: value for k, value in rest.items() if k not in multiple}
    return quotient, rest


def _root(scale: float, powers: Powers) -> Node:
    """Even powers come out of it, with their signs."""
    outside = {base: power // 2 for base, power in powers.items() if power % 2 == 0}
    inside = {base: power for base, power in powers.items() if power % 2}
    root = call(op.SQRT, _scaled(scale, inside))
    return call(op.MUL, product_of(outside), root)


def _sum(polynomial: Polynomial, trees: list[Node]) -> Node:
    return sum_of(_scaled(c, dict(zip(trees, key, strict=True))) for key, c in polynomial.items())


def _scaled(coefficient: float, powers: Powers) -> Node:
    product = product_of(powers)
    is_bare = math.isclose(coefficient, 1) and not product.is_number
    return product if is_bare else scaled_term(coefficient, product)
