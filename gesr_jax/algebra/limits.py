"""The formulas that a fitted one nears when its constants are extreme, or a part is small."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from gesr_jax.algebra import normal_form
from gesr_jax.algebra.factoring import with_factored_sums
from gesr_jax.algebra.normal_form import Base, Product, Sum, add, collected, only_base, scaled
from gesr_jax.algebra.simplification import normal_forms, to_tree, where_defined
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, quotient, raised, values, variable

SMALL_EXPONENT, MOST_POWER = 0.2, 8
NEARLY_ROUND = 0.1  # how far a wrong part elsewhere may have moved a coefficient or an exponent
LINE_SIZE, STRAIGHT = 5, 0.99  # the nodes of a*x + b, and the correlation of what passes for it


def limiting_forms(tree: Node, columns: np.ndarray) -> Iterator[Node]:
    """Each has nearly the tree's values on `columns` [D, N], and has yet to be refitted."""
    if (parabolic := with_parabolas(tree, columns)) != tree:
        yield parabolic
    yield from with_one_logarithm(tree, columns)
    arguments = {
        child for node in tree.walk() if len(node.children) == 1 for child in node.children
    }
    for position, node in enumerate(tree.walk()):
        parts = with_logarithms(node, columns) if position == 0 or node in arguments else []
        parts += filter(None, [_as_line(node, columns), _at_double_frequency(node)])
        yield from (tree.replace(position, part) for part in parts)
    if (factored := with_factored_sums(tree)) != tree:
        yield factored


def with_other_tails(tree: Node) -> Iterator[Node]:
    """Each is the same to first order: exp(u) as (1 - u/k)**-k, or a + u as a*exp(u/a).

    So a Gaussian peak gets the wings of a Lorentzian, and a line levels off.
    """
    for position, node in enumerate(tree.walk()):
        if node.token in (op.EXP.token, op.EXPNEG.token):
            sign = op.SUB if node.token == op.EXP.token else op.ADD
            for power in (1, 2):
                bracket = call(sign, frozen(1), call(op.MUL, constant(1 / power), *node.children))
                yield tree.replace(
                    position, call(op.DIV, constant(1), raised(bracket, frozen(power)))
                )
    if tree.token in (op.ADD.token, op.SUB.token):
        signs = (1, 1 if tree.token == op.ADD.token else -1)
        for level, rest in itertools.permutations(zip(signs, tree.children, strict=True)):
            if level[1].is_number and (offset := level[0] * level[1].value):
                growth = call(op.EXP, call(op.MUL, constant(rest[0] / offset), rest[1]))
                yield call(op.MUL, constant(offset), growth)


def with_round_exponents(tree: Node) -> Node:
    """All at once. On the way from a**2.02 - b**2.01 to a**2 - b**2 lies a less likely form."""
    tree = tree.map_children(with_round_exponents)
    if tree.token == op.POW.token and (exponent := tree.children[1]).token == op.CONSTANT:
        half = np.round(2 * exponent.value) / 2
        if half and abs(exponent.value - half) < SMALL_EXPONENT:
            return raised(tree.children[0], frozen(half))
    return tree


def with_round_numbers(total: Sum) -> Sum:
    """With coefficients near 1 or -1 as those, and exponents near a multiple of 1/2 as that.

    Terms or factors that would then merge or cancel are left as they are.
    """

    def nearest(value: float, round_value: float) -> float:
        return round_value if round_value and abs(value - round_value) < NEARLY_ROUND else value

    def factors(product: Product) -> Product:
        bases = (Base(b.token, tuple(map(with_round_numbers, b.arguments))) for b, _ in product)
        exponents = (nearest(exponent, round(2 * exponent) / 2) for _, exponent in product)
        rounded = collected(zip(bases, exponents, strict=True))
        return rounded if len(rounded) == len(product) else product

    terms = collected((factors(product), nearest(c, math.copysign(1, c))) for product, c in total)
    return terms if len(terms) == len(total) else total


def with_parabolas(tree: Node, columns: np.ndarray) -> Node:
    """Each fitted wave that shows less than a cycle as the parabola about its crest or trough."""
    tree = tree.map_children(lambda child: with_parabolas(child, columns))
    if tree.token not in (op.SIN.token, op.COS.token) or not tree.free_values():
        return tree
    (phase,) = tree.children
    phases = values(phase, columns)
    if not 0 < np.ptp(phases) < 2 * np.pi:
        return tree
    crest = np.pi / 2 * (tree.token == op.SIN.token)
    half_turns = round((np.median(phases) - crest) / np.pi)
    sign = -1 if half_turns % 2 else 1
    distance = call(op.SUB, phase, constant(crest + half_turns * np.pi))
    return call(op.SUB, constant(sign), call(op.MUL, constant(sign / 2), call(op.SQUARE, distance)))


def with_logarithms(tree: Node, columns: np.ndarray) -> list[Node]:
    """With each small power in its terms, u**e, in its limits 1 + e*log(u) and 1, if it has any.

    An exponential that stays near 1 counts as such a power, and so does any u**v.
    """

    def is_small(base: Base, exponent: float) -> bool:
        if base.token in (op.EXP.token, op.POW.token):
            exponent *= np.abs(np.log(values(to_tree(normal_form.single(base)), columns))).max()
        return abs(exponent) < SMALL_EXPONENT

    def limit(product: Product, order: int) -> Sum:
        rest = tuple(factor for factor in product if not is_small(*factor))
        small = (factor for factor in product if order and factor not in rest)
        logarithms = ((Base(op.LOG.token, (normal_form.opened(b),)), e) for b, e in small)
        terms = ((collected([*rest, (logarithm, 1.0)]), e) for logarithm, e in logarithms)
        return collected([(rest, 1.0), *terms])

    trees = []
    for form in dict.fromkeys(normal_forms(tree, columns)):
        with where_defined():
            if any(is_small(*factor) for product, _ in form for factor in product):
                for order in (1, 0):
                    trees.append(to_tree(add(*(scaled(limit(p, order), c) for p, c in form))))
    return trees


def with_one_logarithm(tree: Node, columns: np.ndarray) -> list[Node]:
    """a*log(u) + b*log(v) as a*log(u*v**(b/a)), where b/a is nearly whole or half."""
    trees = []
    for form in normal_forms(tree, columns)[-1:]:
        logs = {log: c for product, c in form if (log := only_base(product, op.LOG.token))}
        unit = min(logs.values(), key=abs, default=1)
        if not all(abs(c) <= MOST_POWER * abs(unit) for c in logs.values()):
            continue
        powers = {log: round(2 * c / abs(unit)) / 2 for log, c in logs.items()}
        if len(logs) > 1 and all(abs(c / abs(unit) - powers[log]) < 0.2 for log, c in logs.items()):
            factors = [(to_tree(log.arguments[0]), power) for log, power in powers.items()]
            above = [raised(base, frozen(power)) for base, power in factors if power > 0]
            below = [raised(base, frozen(-power)) for base, power in factors if power < 0]
            logarithm = call(op.LOG, quotient(above or [frozen(1)], below))
            rest = tuple(term for term in form if not only_base(term[0], op.LOG.token))
            trees.append(call(op.ADD, call(op.MUL, constant(abs(unit)), logarithm), to_tree(rest)))
    return trees


@np.errstate(all="ignore")
def _as_line(node: Node, columns: np.ndarray) -> Node | None:
    """The straight line that a longer part all but is on these rows, as the flank of a peak."""
    if node.size <= LINE_SIZE or len(used := node.columns()) != 1:
        return None
    x, y = columns[used[0]], values(node, columns)
    if not abs(correlation := np.corrcoef(x, y)[0, 1]) > STRAIGHT:
        return None
    slope = correlation * y.std() / x.std()
    term = call(op.MUL, constant(slope), variable(used[0]))
    return call(op.ADD, term, constant(y.mean() - slope * x.mean()))


def _at_double_frequency(node: Node) -> Node | None:
    """cos(a*x)**2 as (1 + cos(2*a*x))/2, whose level can then join the formula's offset."""
    if node.token != op.SQUARE.token or not (wave := node.children[0]).free_values():
        return None
    if wave.token not in (op.SIN.token, op.COS.token):
        return None
    doubled = call(op.COS, call(op.MUL, constant(2), *wave.children))
    amplitude = constant(0.5 if wave.token == op.COS.token else -0.5)
    return call(op.ADD, constant(0.5), call(op.MUL, amplitude, doubled))
