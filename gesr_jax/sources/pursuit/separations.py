"""Writes a target as a sparse sum, a product, or a function of a sum."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, raised, sum_of, values
from gesr_jax.problem.knowledge.substitutions import monomial, nearest_exponents
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.pursuit.dictionaries import Dictionaries, Dictionary
from gesr_jax.sources.pursuit.greedy import Response, SparseSum, Tuning, sparse_sum

POWERS = (2, -1, -2, 4)  # of the target, which may be sums
LARGEST_LOGARITHM = 30
NEARLY_WHOLE = 0.1  # how far the rest of a law may have biased a plain term's coefficient
NEARLY_HALF = 0.02  # an exponent this near to a multiple of 1/2 is taken for it


class Separations:
    """Each method takes a target [N] on the table's rows."""

    def __init__(self, table: Problem, options: Options, terms: int) -> None:
        self._table = table
        self._dictionaries = Dictionaries(
            table.columns, table.searched_columns, options.operators, terms
        )

    def bases(self, count: int) -> Iterator[Node]:
        """Nothing; then sums of the largest plain terms whose coefficients seem to be whole."""
        yield frozen(0)
        with contextlib.suppress(np.linalg.LinAlgError):
            plain = self._dictionaries.plain
            found = self._parts(sparse_sum(Response(self._table.y), plain, Tuning()), plain)
            terms = [
                call(op.MUL, constant(np.round(coefficient)), term)
                for coefficient, term in found[1:]
                if abs(coefficient - np.round(coefficient)) < NEARLY_WHOLE < abs(coefficient)
            ]
            terms.sort(key=lambda term: -np.median(np.abs(values(term, self._table.columns))))
            ends = dict.fromkeys([len(terms), *range(1, len(terms))] if terms else [])
            yield from [sum_of(terms[:end]) for end in ends][:count]

    def nearest_monomial(self, target: np.ndarray) -> Node:
        searched = self._table.searched_columns
        powers = nearest_exponents(target, self._table.columns[searched]).round().tolist()
        return monomial(None, dict(zip(searched, powers, strict=True)))

    def sum(self, target: np.ndarray) -> Node:
        unit, summands = np.median(np.abs(target)) or 1.0, self._dictionaries.summands
        parts = self._parts(sparse_sum(Response(target / unit), summands, Tuning()), summands)
        return sum_of([call(op.MUL, constant(unit * weight), term) for weight, term in parts])

    def product(self, target: np.ndarray) -> Node:
        """Of powers of small formulas, and exponentials of plain terms."""
        dictionary, columns = self._dictionaries.logarithms, self._table.columns
        response, first = Response(np.log(np.abs(target))), self._dictionaries.column_logarithms
        found = sparse_sum(response, dictionary, Tuning(factors=0), first)
        tree = frozen(1)
        for (place,), (weight, term) in zip(
            found.terms[1:], self._parts(found, dictionary)[1:], strict=True
        ):
            if self._dictionaries.is_logarithm(dictionary.labels[place]):
                factor = _power(term.children[0], weight, columns)
            else:
                factor = call(op.EXP, call(op.MUL, constant(weight), term))
            tree = call(op.MUL, tree, factor)
        return call(op.MUL, constant(np.median(target / values(tree, columns))), tree)

    def functions_of_sums(self, target: np.ndarray, factor: Node) -> list[Callable[[], Node]]:
        """Attempts at `factor` times a sum, or times its root, its inverse or its logarithm."""
        rest = target / values(factor, self._table.columns)
        unit = np.sign(rest[0]) * np.median(np.abs(rest))

        def root(power: int) -> Node:
            inner = raised(self.sum((rest / unit) ** power), frozen(1 / power))
            return call(op.MUL, call(op.MUL, constant(unit), factor), inner)

        def logarithm(sign: int) -> Node:
            inner = call(op.LOG, self.sum(np.exp(sign * rest)))
            return call(op.MUL, call(op.MUL, constant(sign), factor), inner)

        has_one_sign = (rest / unit >= 0).all()
        powers = [1] * (not factor.is_number) + [p for p in POWERS if p % 2 or has_one_sign]
        signs = (1, -1) if np.ptp(rest) > 0.1 and np.abs(rest).max() < LARGEST_LOGARITHM else ()
        roots = [functools.partial(root, power) for power in powers]
        return [*roots, *(functools.partial(logarithm, sign) for sign in signs)]

    def _parts(self, found: SparseSum, dictionary: Dictionary) -> list[tuple[float, Node]]:
        """Each term after its coefficient, with the constant first."""
        terms = (self._dictionaries.product(term, dictionary) for term in found.terms)
        return list(zip(found.coefficients.tolist(), terms, strict=True))


def _power(base: Node, exponent: float, columns: np.ndarray) -> Node:
    """With the same size as abs(base)**exponent."""
    half = round(2 * exponent) / 2
    number = frozen(half) if abs(exponent - half) < NEARLY_HALF else constant(exponent)
    if number.value % 1 and (is_negative := values(base, columns) < 0).any():
        base = call(op.MUL, frozen(-1), base) if is_negative.all() else call(op.ABS, base)
    return raised(base, number)
