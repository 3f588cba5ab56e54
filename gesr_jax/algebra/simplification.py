"""Writes normal forms back as trees, in as few nodes as it can."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from gesr_jax.algebra import normal_form
from gesr_jax.algebra.normal_form import GROUP, Algebra, Base, Product, Sum, Term, scaled
from gesr_jax.language import operators as op
from gesr_jax.language.degrees import frozen_if_degrees
from gesr_jax.language.tree import Node, call, constant, frozen, quotient, raised, values, variable


def positivity_on(columns: np.ndarray) -> Callable[[Base], bool]:
    """Tells an `Algebra` whether a base is never negative on `columns` [D, N]."""

    @functools.cache
    def is_positive(base: Base) -> bool:
        return bool((values(_TreeBuilder(False).base(base), columns) >= 0).all())

    return is_positive


def normal_forms(tree: Node, columns: np.ndarray) -> list[Sum]:
    """With brackets kept, and multiplied out. They have the tree's values on `columns` [D, N]."""
    forms, is_positive = [], positivity_on(columns)
    for expand in (False, True):
        with where_defined():
            forms.append(Algebra(is_positive, expand).read(tree))
    return forms


def rewrites(tree: Node, columns: np.ndarray) -> list[Node]:
    """Other trees with the same values on `columns`. Coefficients come back free."""
    trees = []
    for form in dict.fromkeys(normal_forms(tree, columns)):
        with where_defined():
            trees += [to_tree(form, pull_scale) for pull_scale in (False, True)]
    if not _has_abs(tree):
        # The search may not be allowed the abs that (x*x)**c brings in.
        trees += [_without_abs(each) for each in trees if _has_abs(each)]
    return list(dict.fromkeys(trees))


def _has_abs(tree: Node) -> bool:
    return any(node.token == op.ABS.token for node in tree.walk())


def _without_abs(tree: Node) -> Node:
    """abs(u) as sqrt(u**2), and abs(u)**c as (u**2)**(c/2)."""
    children = tuple(map(_without_abs, tree.children))
    if tree.token == op.ABS.token:
        return call(op.SQRT, call(op.SQUARE, *children))
    is_power_of_abs = tree.token == op.POW.token and tree.children[0].token == op.ABS.token
    if is_power_of_abs and children[1].is_number:
        root, exponent = children
        return call(op.POW, *root.children, exponent._replace(value=exponent.value / 2))
    return tree._replace(children=children)


def with_linear_indicators(tree: Node, indicators: set[int]) -> Node:
    """Any function of one column that is only 0 or 1 is a straight line."""
    if not (indicators and tree.children):
        return tree
    if len(used := tree.columns()) == 1 and used[0] in indicators:
        off, on = values(tree, np.tile([0.0, 1.0], (used[0] + 1, 1))).tolist()
        return call(op.ADD, constant(off), call(op.MUL, constant(on - off), variable(used[0])))
    return tree.map_children(lambda child: with_linear_indicators(child, indicators))


@contextlib.contextmanager
def where_defined() -> Iterator[None]:
    """If a constant part overflows or is undefined, the tree stays as it is."""
    with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError):
        yield


def to_tree(form: Sum, pull_scale: bool = True) -> Node:
    """With `pull_scale`, one coefficient stands before each sum, so that equal ones can show."""
    return _TreeBuilder(pull_scale).sum(form)


def to_unfactored_tree(form: Sum) -> Node:
    """With no brackets but its own."""
    return _TreeBuilder(pull_scale=False, may_factor=False).sum(form)


class _TreeBuilder:
    def __init__(self, pull_scale: bool, may_factor: bool = True) -> None:
        self.pull_scale, self.may_factor = pull_scale, may_factor
        self.sum = functools.cache(self._sum)

    def _sum(self, total: Sum) -> Node:
        if (value := normal_form.as_number(total)) is not None:
            return constant(value)
        forms = [total]
        forms += _factorings(total, self.pull_scale) if self.may_factor and len(total) > 1 else []
        return _smallest(list(map(self._terms, forms[::-1] if self.pull_scale else forms)))

    def _terms(self, total: Sum) -> Node:
        # A positive term leads where that spares a sign; the constant comes last otherwise.
        terms = sorted(total, key=lambda term: (not term[0], -sum(e for _, e in term[0])))
        if terms[0][1] < 0:
            terms.sort(key=lambda term: term[1] < 0)
        if terms[0][1] == -1:
            terms.sort(key=lambda term: term[1] == -1 and bool(term[0]))
        tree = self._term(*terms[0])
        for product, coefficient in terms[1:]:
            sign = op.ADD if coefficient > 0 else op.SUB
            tree = call(sign, tree, self._term(product, abs(coefficient)))
        return tree

    def _term(self, product: Product, coefficient: float) -> Node:
        if coefficient == -1:
            for index, (base, exponent) in enumerate(product):
                is_bracket = base.token == GROUP and abs(exponent) == 1
                if is_bracket and min(c for _, c in base.arguments[0]) < 0:
                    turned = (Base(GROUP, (scaled(base.arguments[0], -1),)), exponent)
                    return self._term((*product[:index], turned, *product[index + 1 :]), 1.0)
        return _smallest([self._quotient(product, coefficient, p) for p in _shared_powers(product)])

    def _quotient(self, product: Product, coefficient: float, shared: float | None) -> Node:
        """With `shared`, the factors whose exponents it divides go under one such power."""
        inside = tuple((b, e / shared) for b, e in product if shared and _goes_under(e, shared))
        outside = [(b, e) for b, e in product if not (shared and _goes_under(e, shared))]
        if inside and shared:
            sign = 1 if any(e > 0 for _, e in inside) else -1
            inside = tuple((b, e * sign) for b, e in inside)
            outside.append((Base(GROUP, (((inside, 1.0),),)), shared * sign))
        outside.sort(key=lambda factor: factor[0].token < op.FIRST_VARIABLE)
        above = [self._power(base, e) for base, e in outside if e > 0]
        below = [self._power(base, -e) for base, e in outside if e < 0]
        if coefficient != 1 or not above:
            is_sign = abs(coefficient) == 1 and product
            above.insert(0, frozen(coefficient) if is_sign else constant(coefficient))
        return quotient(above, below)

    def _power(self, base: Base, exponent: float) -> Node:
        is_fixed = exponent % 0.5 == 0
        return raised(self.base(base), frozen(exponent) if is_fixed else constant(exponent))

    def base(self, base: Base) -> Node:
        if base.token == GROUP:
            return self.sum(base.arguments[0])
        if base.token == op.EXP.token and (power := self._whole_base(base.arguments[0])):
            return power
        if base.token == op.EXP.token and all(c < 0 for _, c in base.arguments[0]):
            return call(op.EXPNEG, self.sum(scaled(base.arguments[0], -1)))
        tree = Node(base.token, tuple(map(self.sum, base.arguments)))
        is_periodic = base.arguments and op.BY_TOKEN[base.token].is_periodic
        return tree.map_free(frozen_if_degrees) if is_periodic else tree

    def _whole_base(self, argument: Sum) -> Node | None:
        """exp(0.693...*x) as 2**x."""
        product, rate = argument[0]
        whole = round(math.exp(min(abs(rate), 3)))
        if len(argument) > 1 or not 2 <= whole <= 10 or abs(abs(rate) - math.log(whole)) > 1e-11:
            return None
        return call(op.POW, frozen(whole if rate > 0 else 1 / whole), self._term(product, 1.0))


def _smallest(trees: list[Node]) -> Node:
    return trees[0] if len(trees) == 1 else min(trees, key=lambda tree: tree.size)


def _goes_under(exponent: float, shared: float) -> bool:
    return abs(exponent) == shared or (shared == 0.5 and exponent % 1 == 0.5)


def _shared_powers(product: Product) -> list[float | None]:
    if len(product) < 2:
        return [None]
    sizes = {0.5 if e % 1 == 0.5 else abs(e) for _, e in product} - {1.0}
    return [None, *(s for s in sorted(sizes) if sum(_goes_under(e, s) for _, e in product) > 1)]


def _factorings(total: Sum, pull_scale: bool) -> list[Sum]:
    """The sum with its commonest factor, or its commonest coefficient, taken out."""
    forms = []
    uses = Counter((base, e > 0) for product, _ in total for base, e in product)
    (base, above), count = uses.most_common(1)[0]
    sharing = [t for t in total if any(b == base and (e > 0) == above for b, e in t[0])]
    if count > 1 and (factor := _common_factor(sharing)):
        forms.append(_bracketed(total, sharing, factor))
    size, count = Counter(abs(c) for _, c in total).most_common(1)[0]
    if count > 1 and size != 1:
        forms.append(_bracketed(total, [t for t in total if abs(t[1]) == size], ()))
    elif pull_scale and all(abs(c) != 1 for _, c in total):
        forms.append(_bracketed(total, list(total), ()))
    return forms


def _common_factor(terms: list[Term]) -> Product:
    common = []
    for base, first in terms[0][0]:
        exponents = [dict(product).get(base, 0.0) for product, _ in terms]
        if all(e * first > 0 and (e - first).is_integer() for e in exponents):
            common.append((base, min(exponents, key=abs)))
    return tuple(common)


def _bracketed(total: Sum, terms: list[Term], factor: Product) -> Sum:
    lead = normal_form.leading_coefficient(terms)
    taken = dict(factor)
    inner = tuple(
        (tuple((b, e - taken.get(b, 0)) for b, e in product if e != taken.get(b)), c / lead)
        for product, c in terms
    )
    if not all(0 < abs(c) < math.inf for _, c in inner):
        raise ArithmeticError("the coefficients are too far apart to share a bracket")
    bracket = ((*factor, (Base(GROUP, (inner,)), 1.0)), lead)
    return (bracket, *(term for term in total if term not in terms))
