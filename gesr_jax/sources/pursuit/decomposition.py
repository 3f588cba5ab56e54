"""Takes a law apart from the outside in, by a beam search, until a sparse sum is left."""

import contextlib
from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, sum_of, values, variable
from gesr_jax.problem.knowledge.substitutions import product_of
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.pursuit import inverses
from gesr_jax.sources.pursuit.dictionaries import Dictionaries
from gesr_jax.sources.pursuit.greedy import Response, SparseSum, Term, Tuning, sparse_sum

PRICE = 0.03  # of a node, in log loss; in comparing inverses it counts twice
QUICK = Tuning(steps=6, patience=1, terms=1000, factors=200, price=PRICE)
SPARSE = Tuning(steps=12, terms=1000, splits=True, price=PRICE, entry_price=0.15)
THOROUGH = Tuning(steps=12, splits=True, price=PRICE)
PRODUCT = Tuning(steps=8, patience=2, factors=0, price=0.02, entry_price=0.02)
REFIT = Tuning(steps=0, price=PRICE)
MARGIN = 1.5  # in score, beyond which a runner-up is not expanded
STARTS_A_SLICE = 100
MOST_CONSTANTS = 4  # of an inverse


class _InverseFit(NamedTuple):
    score: float  # that of the sum, with the errors in the unit of y and all nodes priced
    inverse: Node
    found: SparseSum

    def kind(self) -> Hashable:
        """Fits of one kind differ only in which terms stand on which side."""
        steps = [step for step in inverses.path(self.inverse) if step.token != op.SUB.token]
        fixed = [step.children[1:] * (step.token != op.MUL.token) for step in steps]
        return tuple(fixed), frozenset(self.found.terms)


class Decomposition:
    def __init__(self, table: Problem, operators: frozenset[int], terms: int) -> None:
        # With tanh, a wrong sum imitates signs and plateaus well enough to lead the search.
        operators -= {op.TANH.token}
        self._dictionaries = Dictionaries(table.columns, table.searched_columns, operators, terms)
        self._columns = np.vstack([table.columns, table.y])
        self._y, self._searched = variable(len(table.columns)), table.searched_columns
        self._seen = set[Hashable]()

    def formulas(
        self, widths: Sequence[int], expanded: int, starts: Sequence[Node] = ()
    ) -> Iterator[list[Node]]:
        """After each slice of work. At each depth, so many inverses get a thorough pursuit."""
        screened, best_score = self._screened(starts[:STARTS_A_SLICE] or [self._y]), np.inf
        for first in range(STARTS_A_SLICE, len(starts), STARTS_A_SLICE):
            yield []
            screened += self._screened(starts[first : first + STARTS_A_SLICE])
        for depth, width in enumerate(widths, 1):
            pursued = list[list[_InverseFit]]()
            for _ in range(width):
                if not (screened := [fit for fit in screened if fit.kind() not in self._seen]):
                    break
                quick = min(screened, key=lambda fit: fit.score)
                self._seen.add(quick.kind())
                pursued.append(fits := (yield from self._pursued(quick)))
                if fits[0].found.is_exact:
                    yield [inverses.solved(fits[0].inverse, self._sum(fits[0].found))]
                    return
                yield []
                functions = list(inverses.functions(quick.inverse, self._columns))
                if len(pursued) == 1:
                    functions += inverses.compositions(quick.inverse, self._columns)
                screened += self._screened(functions, fits[0].found.terms[1:])
            pursued.sort(key=lambda fits: fits[0].score)
            if depth == len(widths) or not (pursued and pursued[0][0].score < best_score - 0.1):
                return
            best_score = pursued[0][0].score
            close = [fits for fits in pursued[:expanded] if fits[0].score < best_score + MARGIN]
            for fits in close:
                for rest in self._remainders(fits):
                    screened += self._screened(self._rescaled(rest, fits[0]))
                    yield []

    def _screened(
        self, candidates: Iterable[Node], first: Sequence[Term] = ()
    ) -> list[_InverseFit]:
        fits = []
        for inverse in candidates:
            target, count = values(inverse, self._columns), len(inverse.free_values())
            target = np.nan_to_num(target, posinf=0, neginf=0)
            key = f"{np.std(target[::2]) / np.std(target):.9g}", count  # alike for all a*u + b
            if key not in self._seen and count <= MOST_CONSTANTS:
                self._seen.add(key)
                fits += self._fits(inverse, QUICK, first)
        return fits

    def _pursued(self, quick: _InverseFit) -> Generator[list[Node], None, list[_InverseFit]]:
        """By pursuits that fail in different ways; the best first."""
        fits = self._fits(quick.inverse, SPARSE)
        if not any(fit.found.is_exact for fit in fits):
            yield []
            fits += self._fits(quick.inverse, THOROUGH, quick.found.terms[1:])
        best, *others = sorted(fits or [quick], key=lambda fit: fit.score)
        # An exact sum may hold some terms in a long form, so each is looked for again.
        for term in best.found.terms[1:] * best.found.is_exact:
            kept = [other for other in best.found.terms[1:] if other != term]
            for fit in self._fits(best.inverse, THOROUGH._replace(steps=3, entry_price=0.4), kept):
                best = fit if fit.found.is_exact and fit.score < best.score else best
        return [best, *others]

    def _fits(self, inverse: Node, tuning: Tuning, terms: Sequence[Term] = ()) -> list[_InverseFit]:
        """One, or none where it is undefined. Pursuit alternates with steps in the constants."""
        best, dictionary = list[_InverseFit](), self._dictionaries.plain_first
        with contextlib.suppress(ValueError):  # of which LinAlgError is a kind
            target, magnification = inverses.linearised(inverse, self._columns)
            found = sparse_sum(target._replace(jacobian=None), dictionary, tuning, terms)
            for attempt in range(1, 14 if tuning.splits else 4):
                nodes = 2 * inverse.size + sum(
                    dictionary.sizes[[*t]].sum() + 3 for t in found.terms
                )
                score = found.score - 2 * magnification + PRICE * nodes
                if score < (best[0].score - 0.05 if best else np.inf):
                    best = [_InverseFit(score, inverse, found)]
                elif attempt % 3 == 1 or not tuning.splits:
                    break
                if not inverse.free_values():
                    break
                searches = tuning.splits and attempt % 3 == 0
                found = sparse_sum(
                    target, dictionary, tuning if searches else REFIT, found.terms[1:]
                )
                inverse = inverse.with_free_values(inverse.free_values() + found.step)
                target, magnification = inverses.linearised(inverse, self._columns)
                found = sparse_sum(
                    target._replace(jacobian=None), dictionary, REFIT, found.terms[1:]
                )
        return best

    def _sum(self, found: SparseSum) -> Node:
        weights = map(constant, found.coefficients)
        return self._weighted_sum(dict(zip(found.terms, weights, strict=True)))

    def _weighted_sum(self, weights: dict[Term, Node]) -> Node:
        dictionary = self._dictionaries.plain_first
        return sum_of(
            call(op.MUL, weight, self._dictionaries.product(term, dictionary))
            for term, weight in weights.items()
        )

    def _remainders(self, fits: list[_InverseFit]) -> Iterator[Node]:
        """The inverse, and what it leaves beside those terms of its sums that seem to be true."""
        yield fits[0].inverse
        sums = [dict(zip(fit.found.terms, fit.found.coefficients, strict=True)) for fit in fits]
        seen = {frozenset[Term]()}
        for (_, inverse, found), weights, others in zip(fits, sums, sums[::-1], strict=True):
            increases = found.loss_increases
            order = 1 + np.argsort(-increases[1:])
            drops = np.diff(np.log(increases[order]), append=np.log(increases[order[-1:]]))
            leading = [found.terms[p] for p in order[: drops.argmin() + 1 if len(drops) else 0]]
            numbers = dict(zip(weights, map(_rounded, weights.values(), increases), strict=True))
            whole = [term for term, number in numbers.items() if number.token == op.FROZEN]
            stable = [t for t in weights if t and np.isclose(others.get(t, 0), weights[t], 0.02, 0)]
            offset = [()] * bool(increases[0] > len(self._columns[0]) / 4)
            for chosen in (whole, stable, stable + offset, leading):
                if frozenset(chosen) not in seen:
                    seen.add(frozenset(chosen))
                    yield call(op.SUB, inverse, self._weighted_sum({t: numbers[t] for t in chosen}))
            # All this may be one term of the law.
            if leading + offset and inverses.last_function(inverse):
                total = self._weighted_sum({term: numbers[term] for term in leading + offset})
                yield call(op.SUB, self._y, inverses.solved(inverse, total))

    def _rescaled(self, rest: Node, fit: _InverseFit) -> Iterator[Node]:
        """Functions of `rest` over the products that are nearest to it in size."""
        target = values(rest, self._columns)
        products = [({}, 0.0), *self._exponents(target)]
        if rest is fit.inverse:  # its sum may lack a common factor
            products += self._exponents(target / values(self._sum(fit.found), self._columns))
            for column in map(variable, self._searched):
                yield from (self._divided(rest, {column: 1}, 0, p) for p in (0.5, -0.5, 1, -1))
        for product in products:
            if (ratio := self._divided(rest, *product, 1)) is not rest:
                yield ratio
            yield from inverses.functions(ratio, self._columns)
            # Under a root, a column's power may be a quarter, or a half whatever its sign.
            for function in inverses.functions(rest, self._columns):
                if function.token == op.POW.token and abs(power := function.children[1].value) == 2:
                    yield self._divided(function, *product, power)

    def _exponents(self, target: np.ndarray) -> Iterator[tuple[dict[Node, float], float]]:
        """Of the columns, then of any small formulas; each with how far they may be rounded."""
        dictionary, columns = self._dictionaries.logarithms, self._dictionaries.column_logarithms
        with contextlib.suppress(ValueError):
            logarithm = Response(inverses.filled(np.log(np.abs(target))))
            for tuning, tolerance in ((Tuning(steps=0, price=0), 0.5), (PRODUCT, 0.1)):
                found = sparse_sum(logarithm, dictionary, tuning, columns)
                terms = [self._dictionaries.product(term, dictionary) for term in found.terms]
                parts = zip(terms, found.coefficients.tolist(), strict=True)
                powers = {t.children[0]: c for t, c in parts if t.token == op.LOG.token}
                yield powers, tolerance
                # A factor in several columns may only resemble the sum.
                yield {base: c for base, c in powers.items() if len(base.columns()) == 1}, tolerance

    def _divided(
        self, tree: Node, powers: dict[Node, float], tolerance: float, times: float
    ) -> Node:
        """Divided by those powers that are nearly round, once multiplied by `times`."""
        rounded = {}
        for base, power in powers.items():
            step = 0.5 if tolerance < 0.25 and (values(base, self._columns) > 0).all() else 1
            steps = round(times * power / step)
            if steps and abs(times * power / step - steps) <= tolerance:
                rounded[base] = steps * step
        return call(op.DIV, tree, product_of(rounded)) if rounded else tree


def _rounded(coefficient: float, loss_increase: float) -> Node:
    """Fixed if it seems to be whole. The term's `loss_increase` gives its standard error."""
    whole = np.round(coefficient)
    tolerance = np.clip(2 * abs(coefficient) / np.sqrt(loss_increase), 0.005, 0.05)
    is_whole = whole and abs(coefficient - whole) < tolerance
    return frozen(whole) if is_whole else constant(coefficient)
