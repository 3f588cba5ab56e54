"""Writes a fitted formula as journals do, so that its constants can be read off a plot."""

import math
from typing import Literal

import numpy as np

from gesr_jax.algebra import normal_form
from gesr_jax.algebra.arithmetic import Number
from gesr_jax.algebra.normal_form import GROUP, Algebra, Base, Product, Sum, Term, scaled
from gesr_jax.algebra.simplification import positivity_on, to_tree, where_defined
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, frozen, values

_SUMS = (op.ADD.token, op.SUB.token)
FARTHEST_SCALE = 10  # times the column's values; beyond that, the rows do not show it


def as_published(tree: Node, columns: np.ndarray) -> list[Node]:
    """With its sigmoids, peaks and logarithms in their usual forms, if they are not so already.

    a/(exp(b*x) + c) becomes K/(1 + exp(b*(x - m))), which shows the plateau and the midpoint, and
    a/(x**n + c) becomes K/(1 + (x/m)**n). exp(-c*x**n) becomes exp(-(x/s)**n), which shows the
    width. a*log(c*x) becomes a*log(x) + b, which shows the intercept. Each c may be as small as
    1e-85. The fullest rewriting comes first, since it may take more constants than the tree has.
    """
    algebra, trees = _PublishedAlgebra(columns), list[Node]()
    with where_defined():
        form = algebra.read(tree)
        rescaled = _with_scales(form, columns)
        forms = [rescaled] * (rescaled != form) + [form] * bool(algebra.applied)
        # A midpoint shows only once b is taken out of b*x - b*m, and a*(1 - u) has a only once.
        ways = (True,) if "sigmoid" in algebra.applied else (False, True)
        trees = [to_tree(each, pull_scale) for each in forms for pull_scale in ways]
    return list(dict.fromkeys(trees))


def with_plain_signs(tree: Node, columns: np.ndarray) -> Node:
    """-a*(u - 1) as a*(1 - u), if u - 1 is negative on all of `columns` [D, N]."""
    if tree.token == op.SUB.token and (turned := _turned(tree.children[1], columns)):
        tree = call(op.ADD, tree.children[0], turned)
    elif _is_square_without_centre(tree) and (turned := _turned(tree.children[0], columns)):
        tree = call(op.SQUARE, turned)
    elif (positive := _without_sign(tree)) and (turned := _turned(positive, columns)):
        tree = turned
    return _left_associated(tree.map_children(lambda child: with_plain_signs(child, columns)))


def _is_square_without_centre(tree: Node) -> bool:
    """(x - 3)**2 is usual, wherever the rows lie."""
    return tree.token == op.SQUARE.token and tree.children[0].size > 3


def _left_associated(tree: Node) -> Node:
    """a + (b - c) as a + b - c."""
    if tree.token != op.ADD.token or (last := tree.children[1]).token not in _SUMS:
        return tree
    first = _left_associated(call(op.ADD, tree.children[0], last.children[0]))
    return _left_associated(last._replace(children=(first, last.children[1])))


def _without_sign(product: Node) -> Node | None:
    """Minus a product, if its first factor is a negative number."""
    if product.is_number:
        return product._replace(value=-product.value) if product.value < 0 else None
    if product.token not in (op.MUL.token, op.DIV.token):
        return None
    first, last = product.children
    if first == frozen(-1) and product.token == op.MUL.token:
        return last
    return (positive := _without_sign(first)) and product._replace(children=(positive, last))


def _turned(product: Node, columns: np.ndarray) -> Node | None:
    """Minus a product, if one of its factors is a difference that is never positive."""
    if product.token == op.SUB.token and (values(product, columns) <= 0).all():
        return call(op.SUB, *product.children[::-1])
    if product.token in (op.MUL.token, op.DIV.token, op.CUBE.token):
        for place, child in enumerate(children := list(product.children)):
            if turned := _turned(child, columns):
                children[place] = turned
                return product._replace(children=tuple(children))
    return None


def _with_scales(total: Sum, columns: np.ndarray) -> Sum:
    return normal_form.collected(_term_with_scales(*term, columns) for term in total)


def _term_with_scales(product: Product, coefficient: float, columns: np.ndarray) -> Term:
    factors = []
    for base, exponent in product:
        arguments = tuple(_with_scales(argument, columns) for argument in base.arguments)
        others = to_tree(((tuple(factor for factor in product if factor[0] != base), 1.0),))
        match base.token, arguments:
            case op.EXP.token, [[term]] if ratio := _as_ratio(*term, columns):
                arguments = ((ratio,),)
            # In a*x**2/(x**2 + c), the coefficient is the plateau already.
            case normal_form.GROUP, [[((), level), (power, size)]] if exponent < 0 < level:
                is_alone = not {*others.columns()} & {*to_tree(arguments[0]).columns()}
                if is_alone and (ratio := _as_ratio(power, size / level, columns)):
                    arguments, coefficient = ((((), 1.0), ratio),), coefficient * level**exponent
        factors.append((Base(base.token, arguments), exponent))
    return normal_form.collected(factors), coefficient


def _as_ratio(product: Product, coefficient: float, columns: np.ndarray) -> Term | None:
    """c*u**n as (u/s)**n or (s/u)**-n, if u is a column or its distance from a centre."""
    if len(product) != 1 or abs(coefficient) == 1:
        return None
    ((base, exponent),) = product
    distance = normal_form.opened(base)
    match [factors for factors, _ in distance if factors]:
        case [[(Base(_, ()), 1)]] if abs(exponent) != 1:
            scale = np.abs(coefficient) ** (-1 / exponent)
        case _:
            return None
    sizes = np.abs(values(to_tree(distance), columns))
    if not sizes[sizes > 0].min() / FARTHEST_SCALE < scale < sizes.max() * FARTHEST_SCALE:
        return None
    sides = (distance, normal_form.number(scale))[:: 1 if exponent > 0 else -1]
    return ((Base(op.DIV.token, sides), abs(exponent)),), math.copysign(1, coefficient)


def _log_with_intercept(argument: Sum) -> tuple[Sum, Sum] | None:
    """For log(c*u): u and the intercept log(c). None if there is no c to take out."""
    product, coefficient = argument[0]
    # The 1 of log(1 + k*x) is a constant of the law, and no choice of units.
    if not product or (size := abs(coefficient)) == 1:
        return None
    return tuple((p, c / size) for p, c in argument), normal_form.number(math.log(size))


def _sigmoid_with_midpoint(total: Sum, may_cancel: bool) -> Sum | None:
    """c + d*exp(u) as c*(1 + exp(u + log(d/c))). None for any other sum, or if c is d.

    If the terms `may_cancel`, also c - d*exp(u), which then shows where it is 0.
    """
    if len(total) != 2 or total[0][0]:
        return None
    (_, level), (product, scale) = total
    growth = normal_form.only_base(product, op.EXP.token)
    if not growth or abs(ratio := scale / level) == 1 or not (ratio > 0 or may_cancel):
        return None
    argument = normal_form.add(growth.arguments[0], normal_form.number(math.log(abs(ratio))))
    moved = scaled(normal_form.single(Base(op.EXP.token, (argument,))), math.copysign(1, ratio))
    return scaled(normal_form.add(normal_form.number(1), moved), level)


class _PublishedAlgebra(Algebra):
    """Tries those two rewrites on each logarithm and power, and notes which were `applied`.

    Any normal form has a/exp(u) as a*exp(-u), which is a third.
    """

    def __init__(self, columns: np.ndarray) -> None:
        # Were the columns' signs known too, log(x**2) would not stay as it was found.
        is_positive, kinds = positivity_on(columns), (op.EXP.token, GROUP)
        super().__init__(lambda base: base.token in kinds and is_positive(base), expand=False)
        self.applied: set[Literal["logarithm", "sigmoid", "decay"]] = set()

    def log(self, argument: Sum) -> Sum:
        if not (parts := _log_with_intercept(argument)):
            return super().log(argument)
        self.applied.add("logarithm")
        inner, intercept = parts
        match inner:
            case [([(base, -1)], 1)]:  # log(1/x)
                return normal_form.add(scaled(super().log(normal_form.opened(base)), -1), intercept)
        return normal_form.add(super().log(inner), intercept)

    def power(self, base: Sum, exponent: Number) -> Sum:
        if exponent < 0 and len(base) == 1 and normal_form.only_base(base[0][0], op.EXP.token):
            self.applied.add("decay")
        if exponent == 1 or not (rewritten := _sigmoid_with_midpoint(base, exponent > 0)):
            return super().power(base, exponent)
        self.applied.add("sigmoid")
        return super().power(rewritten, exponent)
