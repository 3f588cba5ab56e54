"""Other ways to write a fitted formula: about the centre of a column, or piece by piece.

In these trees a free leaf holds the number of a constant, in place of its value. A `DERIVED` node
wraps an expression of constants that is to be shown as one number, whose error then follows.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gesr_jax.language import operators as op
from gesr_jax.language.printing import longhand
from gesr_jax.language.tree import Node, call, frozen, raised, variable

DERIVED = op.PAD
ZERO, ONE = frozen(0), frozen(1)
MOST_DEGREE = 6
Evaluate = Callable[[Node], float]


class Threshold(NamedTuple):
    column: int
    at: Node
    is_in_upper: bool  # whether a row right on it belongs to the piece above


def derived(expression: Node) -> Node:
    is_whole = not expression.children or expression.token == DERIVED
    return expression if is_whole else Node(DERIVED, (expression,))


def recentred(tree: Node, column: int, centre: Node, evaluate: Evaluate) -> Node:
    """With x - centre for x in each polynomial or exponential whose constants can allow for it."""
    if column not in tree.columns():
        return tree
    again = functools.partial(recentred, column=column, centre=centre, evaluate=evaluate)
    powers, others = _split(tree, column, centre)
    whole = _sum(term for term in _terms(tree) if term not in others)
    is_complete = ZERO not in _coefficients(whole, column, ZERO) and _has_bare(whole, column)
    if is_complete and len(set(whole.free_values())) >= len(powers) > 1:
        return _sum([_polynomial(powers, column, centre), *map(again, others)])
    if moved := _with_moved_scale(tree, column, centre):
        return moved
    tree = tree.map_children(again)
    if tree.children and op.BY_TOKEN[tree.token].is_periodic:
        phase, *rest = _terms(tree.children[0])
        if phase.token == DERIVED:
            turns = frozen(-2 * math.pi * round(evaluate(phase) / (2 * math.pi)))
            return tree._replace(children=(_sum([*rest, derived(_plus(phase, turns))]),))
    return tree


def thresholds(tree: Node, evaluate: Evaluate) -> list[Threshold]:
    """Of its steps and bends, rising. None unless all lie along one column."""
    switches = [node for node in tree.walk() if node.token in (op.STEP.token, op.RELU.token)]
    columns = {column for switch in switches for column in switch.columns()}
    found: dict[float, Threshold] = {}
    for switch, column in itertools.product(switches, columns):
        line = _coefficients(switch.children[0], column, ZERO)
        if len(columns) > 1 or len(line) != 2 or not abs(slope := evaluate(line[1])) > 0:
            return []
        at = derived(call(op.DIV, _negated(line[0]), line[1]))
        threshold = Threshold(column, at, switch.token == op.STEP.token and slope < 0)
        if found.setdefault(evaluate(at), threshold).is_in_upper != threshold.is_in_upper:
            return []
    return [found[place] for place in sorted(found)]


def piece(tree: Node, column: int, inside: float, edge: Node, evaluate: Evaluate) -> Node:
    """What it is around `inside`. Slopes that add up are written about that piece's `edge`."""

    def decided(node: Node) -> Node:
        if node.token in (op.STEP.token, op.RELU.token):
            is_on = evaluate(node.map_columns(lambda _: frozen(inside))) > 0
            return ZERO if not is_on else ONE if node.token == op.STEP.token else node.children[0]
        node = node.map_children(decided)
        if join := _JOINS.get(node.token):
            node = join(*node.children)
        return node if node.columns() else derived(node)

    terms = list(_terms(tree := decided(tree)))
    powers, others = _split(tree, column, edge)
    if sum(bool(term.columns()) and term not in others for term in terms) > 1:
        return _sum([_polynomial(powers, column, edge), *others])
    level = derived(_sum(term for term in terms if not term.columns()))
    return _sum([level, *(term for term in terms if term.columns())])


def tidied(tree: Node) -> Node:
    """Without terms that are exactly 0 and factors that are exactly 1."""
    tree = tree.map_children(tidied)
    is_plain = tree.token in (op.ADD.token, op.MUL.token)
    return _JOINS[tree.token](*tree.children) if is_plain else tree


def _plus(a: Node, b: Node) -> Node:
    return a if b == ZERO else b if a == ZERO else call(op.ADD, a, b)


def _times(a: Node, b: Node) -> Node:
    return ZERO if ZERO in (a, b) else a if b == ONE else b if a == ONE else call(op.MUL, a, b)


def _negated(a: Node) -> Node:
    return _times(frozen(-1), a)


_JOINS: dict[int, Callable[[Node, Node], Node]] = {
    op.ADD.token: _plus,
    op.SUB.token: lambda a, b: _plus(a, _negated(b)),
    op.MUL.token: _times,
    op.DIV.token: lambda a, b: ZERO if a == ZERO else call(op.DIV, a, b),
}


def _sum(terms: Iterator[Node] | list[Node]) -> Node:
    return functools.reduce(_plus, terms, ZERO)


def _terms(tree: Node) -> Iterator[Node]:
    if tree.token not in (op.ADD.token, op.SUB.token):
        yield tree
        return
    first, last = tree.children
    yield from _terms(first)
    yield from _terms(last) if tree.token == op.ADD.token else map(_negated, _terms(last))


def _split(tree: Node, column: int, centre: Node) -> tuple[list[Node], list[Node]]:
    """The coefficients of its terms that are polynomials in x - centre, and its other terms."""
    others = [term for term in _terms(tree) if not _coefficients(term, column, centre)]
    rest = _sum(term for term in _terms(tree) if term not in others)
    return _coefficients(rest, column, centre), others


def _coefficients(node: Node, column: int, centre: Node) -> list[Node]:
    """Of the powers of x - centre, from the 0th. None unless it is a polynomial in that column."""
    if not node.columns():
        return [node]
    if not node.children:
        return [centre, ONE] if node.column == column else []
    parts = [_coefficients(child, column, centre) for child in node.children]
    operator, first, last = op.BY_TOKEN[node.token], parts[0], parts[-1]
    exponent = operator.power or 0
    if operator is op.POW and node.children[1].token == op.FROZEN:
        exponent = node.children[1].value
    if not all(parts):
        return []
    if operator in (op.ADD, op.SUB):
        pairs = itertools.zip_longest(first, last, fillvalue=ZERO)
        return list(itertools.starmap(_JOINS[node.token], pairs))
    if operator is op.DIV and len(last) == 1:
        return [_JOINS[node.token](coefficient, last[0]) for coefficient in first]
    if operator is op.NEG:
        return list(map(_negated, first))
    if operator is not op.MUL:
        parts = [first] * int(exponent) if exponent in range(1, MOST_DEGREE + 1) else []
    is_modest = parts and sum(len(part) - 1 for part in parts) <= MOST_DEGREE
    return functools.reduce(_product, parts) if is_modest else []


def _product(first: list[Node], last: list[Node]) -> list[Node]:
    powers = [ZERO] * (len(first) + len(last) - 1)
    for (i, a), (j, b) in itertools.product(enumerate(first), enumerate(last)):
        powers[i + j] = _plus(powers[i + j], _times(a, b))
    return powers


def _polynomial(powers: list[Node], column: int, centre: Node) -> Node:
    shifted = variable(column) if centre == ZERO else call(op.SUB, variable(column), centre)
    bases = [ONE, *(raised(shifted, frozen(power)) for power in range(1, len(powers)))]
    return _sum(_times(derived(a), base) for a, base in zip(powers, bases, strict=True))


def _has_bare(node: Node, column: int) -> bool:
    """Whether x stands anywhere but in x - c, where it has a centre of its own."""
    is_shift = node.token in (op.ADD.token, op.SUB.token) and node.size == 3
    is_bare = node == variable(column) or any(_has_bare(c, column) for c in node.children)
    return is_bare and not is_shift


def _with_moved_scale(tree: Node, column: int, centre: Node) -> Node | None:
    """a*exp(b*x) as a*exp(b*centre) * exp(b*(x - centre)), among any other factors."""
    factors = list(_factors(tree))
    scales = [f for f in factors if f[1].token in (op.CONSTANT, DERIVED)]
    growths = [f for f in factors if _is_growth(f[1], column)]
    if not (scales and growths):
        return None
    (scale_at, scale, is_above), (growth_at, growth, is_growth_above) = scales[0], growths[0]
    join = op.MUL if is_above == is_growth_above else op.DIV
    new = {
        scale_at: derived(call(join, scale, growth.map_columns(lambda _: centre))),
        growth_at: growth.map_columns(lambda _: call(op.SUB, variable(column), centre)),
    }
    for position in sorted(new, reverse=True):
        tree = tree.replace(position, new[position])
    return tree


def _factors(tree: Node, at: int = 0, is_above: bool = True) -> Iterator[tuple[int, Node, bool]]:
    """Each with its preorder position, and whether it multiplies or divides."""
    if tree.token not in (op.MUL.token, op.DIV.token):
        yield at, tree, is_above
        return
    first, last = tree.children
    yield from _factors(first, at + 1, is_above)
    yield from _factors(last, at + 1 + first.size, is_above == (tree.token == op.MUL.token))


def _is_growth(node: Node, column: int) -> bool:
    node = longhand(node) if node.token == op.EXPNEG.token else node
    is_power = node.token == op.POW.token and not node.children[0].columns()
    if not (is_power or node.token == op.EXP.token):
        return False
    line = _coefficients(node.children[-1], column, ZERO)
    return len(line) == 2 and line[0] == ZERO
