"""Factors sums whose coefficients are fitted, and so are in no exact ratio that SymPy could use."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable

from gesr_jax.algebra.normal_form import Algebra, Product, Sum, Term, add, collected
from gesr_jax.algebra.simplification import to_tree, where_defined
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node

TOLERANCE = 0.05  # by which a coefficient may differ from that of the factors, as noise makes it

_EXPANDING, _BRACKETING = (Algebra(lambda _: False, expand) for expand in (True, False))


def with_factored_sums(tree: Node) -> Node:
    """Each sum that is nearly a power or a product of sums as that. It has yet to be refitted."""
    if tree.token in (op.ADD.token, op.SUB.token):
        with where_defined():
            if (form := _factored(total := _EXPANDING.read(tree))) != total:
                return min(tree, to_tree(form), key=lambda tree: tree.size)
    return tree.map_children(with_factored_sums)


def _factored(total: Sum) -> Sum:
    if len(total) < 3:
        return total
    lead = _leading(total)
    monic = _divided(total, lead)
    for power in (2, 3):
        if root := _solved(monic, functools.partial(_raised, power=power), slope=power):
            return _BRACKETING.times((lead,), _BRACKETING.power(_as_factor(root), power))
    for divisor in _divisors(total):
        if rest := _solved(monic, functools.partial(_product, divisor), slope=1):
            return functools.reduce(_BRACKETING.times, map(_as_factor, (divisor, rest)), (lead,))
    return total


def _divisors(total: Sum) -> list[Sum]:
    """A factor without some base divides what multiplies each power of it, so try the shortest."""
    shortest: list[Sum] = []
    for base in sorted({base for product, _ in total for base, _ in product}):
        by_power = defaultdict[float, list[Term]](list)
        for term in total:
            by_power[dict(term[0]).get(base, 0)].append(term)
        shortest.append(min(map(tuple, by_power.values()), key=len))
    return [_divided(terms, _leading(terms)) for terms in shortest if 1 < len(terms) < len(total)]


def _solved(monic: Sum, multiplied: Callable[[Sum], Sum], slope: int) -> Sum | None:
    """The sum that `multiplied` turns into `monic`, term by term as in long division."""
    part: Sum = (((), 1.0),)
    for _ in monic:
        if len(image := multiplied(part)) > len(monic):
            break
        wanted, reached = dict(monic), dict(image)
        pairs = ((p, wanted.get(p, 0), reached.get(p, 0)) for p in wanted | reached)
        rest = [
            (p, (a - b) / slope) for p, a, b in pairs if not math.isclose(a, b, rel_tol=TOLERANCE)
        ]
        if not rest:
            return part
        part = add(part, (_leading(tuple(rest)),))
    return None


def _as_factor(total: Sum) -> Sum:
    """Factored further, and with no base below the line inside its bracket."""
    powers = [dict(product) for product, _ in total]
    least = collected((b, min(each.get(b, 0) for each in powers)) for b in set().union(*powers))
    return _BRACKETING.times(((least, 1.0),), _factored(_divided(total, (least, 1.0))))


def _leading(total: Sum) -> Term:
    """In lexicographic order, which multiplying by a term preserves."""
    bases = sorted({base for product, _ in total for base, _ in product})
    return max(total, key=lambda term: [dict(term[0]).get(base, 0) for base in bases])


def _divided(total: Sum, by: Term) -> Sum:
    inverse: Product = tuple((base, -exponent) for base, exponent in by[0])
    return _product(total, ((inverse, 1 / by[1]),))


def _raised(total: Sum, power: int) -> Sum:
    return functools.reduce(_product, [total] * power)


def _product(left: Sum, right: Sum) -> Sum:
    """Multiplied out, with each base taken as a variable of its own."""
    return collected((collected(p + q), c * d) for p, c in left for q, d in right)
