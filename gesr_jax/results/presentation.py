"""A formula as a paper would give it: with named constants, or with numbers rounded by errors."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.jacobian import Program
from gesr_jax.language.printing import Rounded
from gesr_jax.language.tree import Node, constant, frozen, variable
from gesr_jax.problem.group_constants import GroupConstants
from gesr_jax.results import rewriting, rounding
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.rewriting import DERIVED, Threshold

EXACT, LEAST_CHI_SQUARE = 1e-12, 1e-3  # of the variance; of the scatter that given errors imply
MOST_ADDED_NODES = 40  # by pieces, each of which repeats what they have in common
FAR = 3  # a column is recentred if 0 lies so many of its ranges away
LEEWAY = 1e-4  # of a threshold, or of its column's range


class Presentation:
    """Its trees are over `symbols`: the formula's, and then the names of its constants."""

    def __init__(self, formula: FittedFormula) -> None:
        self._formula, self._uncertainty = formula, formula.uncertainty
        self._names = list(formula.constants)
        self._values = np.array(list(formula.constants.values()))
        numbers = map(self._names.index, formula.uncertainty.labels())
        self._tree = formula.uncertainty.tree.with_free_values(numbers)
        self.symbols = (*formula.symbols, *self._names)
        is_measured = (formula.reduced_chi_square or 0) > LEAST_CHI_SQUARE
        self.is_exact = formula.r2 >= 1 - EXACT and not (is_measured or _is_inferred(formula))

    @property
    def named(self) -> Node:
        """With the names of `formula.constants`."""
        first = len(self._formula.symbols)
        names = {constant(index): variable(first + index) for index in range(len(self._names))}
        return self._shown(self._tree, names)

    @functools.cached_property
    def constants(self) -> dict[str, Rounded]:
        numbers = self._rounded([constant(index) for index in range(len(self._names))])
        return dict(zip(self._names, numbers, strict=True))

    def rounded(self, with_errors: bool = False) -> Node:
        """Recentred where that helps. An exact formula keeps its digits."""
        if self.is_exact or not self._names:
            return self._formula.tree
        return self._with_numbers(self._recentred(self._tree), with_errors)

    @property
    def is_recentred(self) -> bool:
        return not self.is_exact and self._recentred(self._tree) != self._tree

    def pieces(self, with_errors: bool = False) -> tuple[list[Node], list[Threshold]]:
        """Its formula between each pair of thresholds, and those. Empty if it has no such form."""
        found = rewriting.thresholds(self._tree, self._value)
        places = [self._value(threshold.at) for threshold in found]
        if not found or self._formula.extras.varying or not np.isfinite(places).all():
            return [], []
        edges = [frozen(self._with_numbers(threshold.at, False).value) for threshold in found]
        reach = 1 + np.abs(places).max()
        ends = itertools.pairwise([places[0] - reach, *places, places[-1] + reach])
        trees = [
            rewriting.piece(self._tree, found[0].column, (low + high) / 2, edge, self._value)
            for (low, high), edge in zip(ends, edges[:1] + edges, strict=True)
        ]
        pieces = [self._with_numbers(self._recentred(tree), with_errors) for tree in trees]
        if sum(piece.size for piece in pieces) > self._tree.size + MOST_ADDED_NODES:
            return [], []
        return pieces, [old._replace(at=edge) for old, edge in zip(found, edges, strict=True)]

    def _recentred(self, tree: Node) -> Node:
        ranges = self._uncertainty.ranges
        if ranges is None or self._formula.extras.varying or self.is_exact:
            return tree
        for column in tree.columns():
            low, high = ranges[:, column].tolist()
            if 0 < FAR * (high - low) < min(abs(low), abs(high)):
                new = rewriting.recentred(tree, column, frozen(_centre(low, high)), self._value)
                tree = new if np.isfinite(list(map(self._value, _slots(new)))).all() else tree
        return tree

    def _with_numbers(self, tree: Node, with_errors: bool) -> Node:
        slots = list(dict.fromkeys(_slots(tree)))
        leaves = {
            slot: Node(op.CONSTANT, (), number if with_errors else number.without_error())
            for slot, number in zip(slots, self._rounded(slots), strict=True)
        }
        exact = {slot: frozen(self._value(slot)) for slot in slots if self._is_snapped(slot)}
        if self.is_exact:  # arithmetic on its constants leaves noise in the last digits
            exact = {
                s: frozen(float(f"{self._value(s):.{13 if s.children else 17}g}")) for s in slots
            }
        return rewriting.tidied(self._shown(tree, leaves | exact))

    def _is_snapped(self, slot: Node) -> bool:
        return all(self._names[int(n)] in self._uncertainty.snapped for n in slot.free_values())

    def _shown(self, tree: Node, leaves: dict[Node, Node]) -> Node:
        """With these for its constants, but names for those that are known or differ by group."""
        formula, extras = self._formula, self._formula.extras
        by_group = GroupConstants(len(formula.names), len(extras.groups))
        used = [variable(c) for c in formula.tree.columns() if formula.symbols[c] in extras.known]
        leaves = leaves | {frozen(extras.known[formula.symbols[v.column]]): v for v in used}

        def shown(node: Node) -> Node:
            if extras.varying and by_group.is_one(node):
                first = self._names[int(node.free_values()[0])]
                name = first.removesuffix(extras.of_group("", extras.groups[0]))
                return variable(formula.symbols.index(name))
            return leaves.get(node) or node.map_children(shown)

        return shown(tree)

    def _rounded(self, slots: list[Node]) -> list[Rounded]:
        """By the delta method, where a slot is derived from the constants."""
        if not slots:
            return []
        uncertainty = self._uncertainty
        values, jacobian = map(np.array, zip(*map(self._linearised, slots), strict=True))
        with np.errstate(all="ignore"):
            factor = jacobian @ uncertainty.factor
            errors = np.hypot.reduce(factor, axis=1, initial=0)
        errors[jacobian[:, uncertainty.undetermined].any(axis=1)] = math.inf
        moving = np.where(list(map(self._is_snapped, slots)), 0, values)
        places = rounding.places(moving, errors, factor, jacobian @ uncertainty.null_space)
        steps = (node for node in self._tree.walk() if node.token == op.STEP.token)
        in_step = jacobian[:, [int(n) for step in steps for n in step.free_values()]].any(axis=1)
        for index in np.flatnonzero(in_step | ~np.isfinite(errors)):
            value = float(values[index])
            while abs(round(value, -places[index]) - value) > self._leeway(value):
                places[index] -= 1
        return list(map(rounding.with_error, values.tolist(), errors.tolist(), places))

    def _leeway(self, value: float) -> float:
        """For a constant that may be a threshold, which rounding should not carry past a row."""
        ranges, columns = self._uncertainty.ranges, self._tree.columns()
        spans = [] if ranges is None else [np.abs(ranges[:, column]) for column in columns]
        widths = [np.ptp(span) for span in spans if span.min() < abs(value) < span.max()]
        return float(min([*widths, abs(value)])) * LEEWAY

    def _value(self, expression: Node) -> float:
        return self._linearised(expression)[0]

    @np.errstate(all="ignore")
    def _linearised(self, expression: Node) -> tuple[float, np.ndarray]:
        """Its value, and its derivative [C] in each constant."""
        numbers = np.array(expression.free_values(), int)
        program, one = Program(_unwrapped(expression)), np.ones(1)
        value, jacobian = program.jacobian(self._values[numbers], one[None], one)
        return float(value), np.bincount(numbers, jacobian[:, 0], len(self._names))


def _is_inferred(formula: FittedFormula) -> bool:
    """Whether its errors come from other equations' residuals, as for an unmeasured state."""
    factor, has_sigma = formula.uncertainty.factor, formula.reduced_chi_square is not None
    return formula.loss == 0 and not has_sigma and bool(factor.any() and np.isfinite(factor).all())


def _slots(tree: Node) -> Iterator[Node]:
    """What is shown as one number."""
    if tree.token in (op.CONSTANT, DERIVED):
        yield tree
    else:
        yield from itertools.chain.from_iterable(map(_slots, tree.children))


def _unwrapped(tree: Node) -> Node:
    return _unwrapped(tree.children[0]) if tree.token == DERIVED else tree.map_children(_unwrapped)


def _centre(low: float, high: float) -> float:
    """The roundest number in the middle half of the range."""
    middle, width = low / 2 + high / 2, high - low
    roundings = (round(middle, digits) for digits in itertools.count(-int(math.log10(width)) - 3))
    return next(number for number in roundings if abs(number - middle) <= width / 4)
