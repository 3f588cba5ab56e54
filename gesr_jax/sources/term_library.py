"""The terms that differential equations tend to have: low powers, products and sinusoids."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, raised, variable
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.separable import projected_fit
from gesr_jax.sources.base import Proposal, SearchState, Source, Steps
from gesr_jax.sources.sparse_regression import best_additions, factors_of, short_sums

HIGHEST_DEGREE, MOST_PRODUCTS, MOST_MULTIPLES = 3, 600, 15
WIDE_SCALES = (0.07, 0.12, 0.2, 0.35, 0.6, 1, 1.7, 3)
MOST_PAIRED = 4  # columns, among which terms in two at once are tried
REFITTING_STEPS, HILL_EXPONENT = 12, 4
LARGEST_SIZE = 1e70  # of a column, so that a factor's powers of it stay finite
MOST_PROFILED, SPARE_ROWS = 8, 5  # columns; rows beyond the base's terms, to tell factors apart
MOST_CYCLES, SCANNED_ROWS = 150, 600


@dataclasses.dataclass(frozen=True, kw_only=True)
class TermLibrary(Source):
    """Sums of products, with one saturating, decaying or periodic factor in each column in turn."""

    name = "term library"
    scales: tuple[float, ...] = (0.2, 1, 3)  # at which a factor may bend, over its column's size
    max_size: int = 22  # with many other terms, a factor whose constant is a guess would lose
    profiled: int = 6  # factors that are fitted beside the linear terms, and beside the quadratic
    is_wide: bool = False  # more factors, and terms in two columns; slow on thousands of rows

    def widened(self) -> "TermLibrary":
        return dataclasses.replace(self, is_wide=True, scales=WIDE_SCALES)

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        return "The template fixes the form of the formula." if problem.knowledge.template else None

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        problem, operators = search.problem, search.options.operators
        varying = [c for c in range(len(problem.columns)) if c not in problem.constant_columns]
        quadratic = list(products(varying, 2, MOST_MULTIPLES))
        yield Proposal()  # plain sums come first, and may leave nothing to explain
        if self.profiled and len(varying) <= MOST_PROFILED:
            yield Proposal(self._with_one_fitted_factor(varying, search.polisher()))
        for column in varying:
            polisher, sums = search.polisher(), []
            for factors in self._families(column, self.scales, polisher):
                multiples = (term for factor in factors for term in with_multiples(factor, varying))
                terms = filter(polisher.allows_term, [*quadratic, *multiples])
                sums += short_sums(terms, polisher.evidence, 1, self.max_size)
            yield Proposal(sums)
        if self.is_wide and len(varying) <= MOST_PAIRED:
            may_divide = op.DIV.token in operators
            ratios = _saturating_ratios(problem.columns, varying) if may_divide else ()
            for paired in (_sinusoid_products(varying, operators), *ratios):
                polisher = search.polisher()
                terms = filter(polisher.allows_term, [*quadratic, *paired])
                yield Proposal(short_sums(terms, polisher.evidence, 2, self.max_size + 12))
        return None

    def _families(
        self, column: int, scales: Sequence[float], polisher: Polisher
    ) -> Iterator[tuple[Node, ...]]:
        """Each kind of factor, at all these scales."""
        x, operators = polisher.evidence.problem.columns[column], polisher.options.operators
        size = float(np.clip(np.median(np.abs(x)) or 1, 1 / LARGEST_SIZE, LARGEST_SIZE))
        sizes = (size * scale for scale in scales)
        scaled = (plain_factors(column, s, operators, self.is_wide, x.min() > 0) for s in sizes)
        return zip(*scaled, strict=True)

    def _with_one_fitted_factor(self, varying: list[int], polisher: Polisher) -> list[Node]:
        """Its constants are fitted beside all terms of a base, and only then are terms chosen.

        A factor whose scale is a guess loses to spare terms that make up for the guess.
        """
        evidence, quadratic = polisher.evidence, list(products(varying, 2, MOST_MULTIPLES))
        linear, starts, sums = list(map(variable, varying)), [], []
        allowed = (tuple(filter(polisher.allows_term, base)) for base in (linear, quadratic))
        most_terms = len(evidence.rows.y) - SPARE_ROWS
        bases = [base for base in dict.fromkeys(allowed) if len(base) <= most_terms]
        for column in (column for column in varying if bases and not polisher.out_of_time()):
            for factors in self._families(column, WIDE_SCALES, polisher):
                multiples = [call(op.MUL, x, factor) for x in linear for factor in factors]
                if terms := list(filter(polisher.allows_term, [*factors, *multiples])):
                    starts.append(best_additions(terms, bases, evidence))
        leading = (sorted(of_base)[: self.profiled] for of_base in zip(*starts, strict=True))
        for _, start in itertools.chain.from_iterable(leading):
            if polisher.out_of_time():
                break
            # The factor is in the term that was added last.
            fitted = projected_fit(start, evidence.rows, REFITTING_STEPS).children[-1]
            refitted = itertools.islice(factors_of(fitted, evidence.problem.columns), 1)
            multiples = [term for factor in refitted for term in with_multiples(factor, varying)]
            terms = list(filter(polisher.allows_term, [*quadratic, *multiples]))
            sums += short_sums(terms, evidence, 1, self.max_size + 8)
        return sums


def _sinusoid_products(columns: list[int], operators: frozenset[int]) -> list[Node]:
    """With each other and with the columns, and sinusoids of the difference of two columns."""
    functions = [function for function in (op.SIN, op.COS) if function.token in operators]
    sinusoids = [call(function, variable(column)) for function in functions for column in columns]
    terms = [call(op.MUL, *pair) for pair in itertools.combinations(sinusoids, 2)]
    terms += [call(op.SQUARE, sinusoid) for sinusoid in sinusoids]
    for pair in itertools.combinations(map(variable, columns), 2):
        terms += [call(function, call(op.SUB, *pair)) for function in functions]
    return terms + [term for sinusoid in sinusoids for term in with_multiples(sinusoid, columns)]


def _saturating_ratios(table: np.ndarray, columns: list[int]) -> Iterator[list[Node]]:
    """For each pair of positive columns and each scale c, their products over x + c*y."""
    for first, second in itertools.combinations((c for c in columns if table[c].min() > 0), 2):
        ratio = float(np.median(table[first] / table[second]))
        above = list(products([first, second], HIGHEST_DEGREE, MOST_PRODUCTS))
        for scale in TermLibrary.scales:
            scaled = call(op.MUL, constant(ratio * scale), variable(second))
            yield [call(op.DIV, top, call(op.ADD, variable(first), scaled)) for top in above]


def plain_terms(columns: list[int], operators: frozenset[int]) -> Iterator[Node]:
    yield from products(columns, HIGHEST_DEGREE if op.MUL.token in operators else 1, MOST_PRODUCTS)
    for sinusoid in (operator for operator in (op.SIN, op.COS) if operator.token in operators):
        yield from (call(sinusoid, variable(column)) for column in columns)


def plain_factors(
    column: int, size: float, operators: frozenset[int], is_wide: bool, is_positive: bool
) -> Iterator[Node]:
    """The least that each operator can make of a column of that typical size."""
    x = variable(column)
    for function in (op.EXPNEG, op.TANH, op.SIN):
        if function.token in operators:
            yield call(function, call(op.MUL, constant(1 / size), x))
    for power in (1, 2) if op.DIV.token in operators else ():
        yield call(op.DIV, frozen(1), call(op.ADD, raised(x, frozen(power)), constant(size**power)))
    if is_positive and {op.DIV.token, op.POW.token} <= operators:  # Hill's, of any steepness
        steep = call(op.POW, x, constant(HILL_EXPONENT))
        yield call(op.DIV, frozen(1), call(op.ADD, steep, constant(size**HILL_EXPONENT)))
    further = (
        call(op.TANH, call(op.SUB, call(op.MUL, constant(1 / size), x), constant(0.5))),
        call(op.POW, x, constant(0.7)),
        call(op.DIV, frozen(1), x),
        *(call(function, x) for function in (op.LOG, op.SQRT)),
    )
    yield from (factor for factor in further if is_wide and factor.token in operators)


def with_multiples(factor: Node, columns: list[int]) -> Iterator[Node]:
    yield factor
    yield from (call(op.MUL, product, factor) for product in products(columns, 2, MOST_MULTIPLES))


def products(columns: list[int], degree: int, most: int) -> Iterator[Node]:
    """The columns, and their products up to that degree as long as there are not too many."""
    higher = [d for d in range(2, degree + 1) if math.comb(len(columns) + d, d) <= most]
    for count in (1, *higher):
        for factors in itertools.combinations_with_replacement(columns, count):
            powers = (raised(variable(c), frozen(factors.count(c))) for c in sorted(set(factors)))
            yield functools.reduce(functools.partial(call, op.MUL), powers)


def sinusoids_in(
    errors: np.ndarray, columns: np.ndarray, operators: frozenset[int]
) -> Iterator[Node]:
    """For each column, the sinusoid in it that the errors follow most.

    A search seldom hits on the frequency of a forcing that goes through many cycles.
    """
    if op.SIN.token not in operators:
        return
    rows = np.random.default_rng(0).permutation(len(errors))[:SCANNED_ROWS]
    errors = errors[rows] - errors[rows].mean()
    for index, column in enumerate(columns[:, rows]):
        if span := np.ptp(column):
            step = math.pi / 2 / span
            coarse = _periodogram_peak(column, errors, step * np.arange(8, 4 * MOST_CYCLES))[0]
            rate, phase = _periodogram_peak(column, errors, coarse + step * np.linspace(-1, 1, 41))
            angle = call(op.ADD, call(op.MUL, constant(rate), variable(index)), constant(phase))
            yield call(op.SIN, angle)


def _periodogram_peak(x: np.ndarray, errors: np.ndarray, rates: np.ndarray) -> tuple[float, float]:
    amplitudes = np.exp(-1j * np.outer(rates, x)) @ errors
    best = np.argmax(np.abs(amplitudes))
    return rates[best], float(np.angle(1j * amplitudes[best]))
