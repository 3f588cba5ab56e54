"""Fits every form of the corpus to choices of the columns, from many starts.

Laws are also composed: a form may take a product or a ratio of two columns, be multiplied by
powers of the columns, or stand on a baseline or under a logarithm. It may also take the one group
to which symmetries or units reduce the table.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.kernels.contract import SCALE
from gesr_jax.language import operators as op
from gesr_jax.language.population import host_arrays
from gesr_jax.language.tree import Node, call, skeleton, variable
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.corpus import textbook_formulas
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.prior import Form, form_of, prior_cost
from gesr_jax.sources.base import Proposal, SearchState, Source, Steps, resumed
from gesr_jax.sources.multistart import (
    BATCH,
    FEW_ROWS,
    ROWS,
    SLOTS,
    Multistart,
    compile_fits,
    why_no_multistart,
)

ROUGH_CONSTANT_COST, COMPOSITION_COST = 2.0, 3.0  # nats, roughly, to decide what is fitted again
ROUNDED_WITHIN = 0.15  # how far twice an exponent may be from a whole number, to be rounded
FREE_EXPONENT = 0.25  # a start that is not nearly whole or half, and so is fitted
MOST_COMPOSED = 5  # columns


class _Forms(NamedTuple):
    tokens: np.ndarray  # [P, L]
    values: np.ndarray  # [P, L], NaN for a random start
    priors: np.ndarray  # [P], in nats


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextbookForms(Source):
    name = "textbook forms"
    after: int = 100_000
    batches: int = 3  # for each of a table's first three columns; two more on few rows
    placements: int = 24  # the most choices of columns for one form
    composes: bool = True
    survivors: int = 1000  # the programs that get the last of those batches to themselves
    proposed: int = 24
    excluded: frozenset[Form] = frozenset()  # a benchmark takes its own laws' forms out

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if options.prior == "uniform":
            return "prior='uniform' leaves the corpus out."
        return why_no_multistart(problem, options)

    def load(self) -> None:
        for composes in (self.composes, False):
            _forms(composes, self.excluded)
        compile_fits(SCALE)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        yield from resumed(self._proposals(search, None), memory)
        return None

    def reduced_steps(
        self, search: SearchState, change: ChangeOfVariables, memory: dict[str, Any]
    ) -> Steps:
        reduced = (
            self._proposals(search, reduction) for reduction in search.single_variables(change)
        )
        yield from resumed(itertools.chain(*reduced), memory)
        return None

    def _proposals(
        self, search: SearchState, reduction: ChangeOfVariables | None
    ) -> Iterator[Proposal]:
        """A reduction comes in two orientations, so each gets fewer fits."""
        rng, polisher = np.random.default_rng(search.options.seed), search.polisher()
        table = search.sample(ROWS, rng)
        substituted = table.substituted(reduction) if reduction else table
        if not (placed := list(self._placed(substituted, bool(reduction), polisher, rng))):
            return
        tokens, values, priors = map(np.concatenate, zip(*placed, strict=True))
        fitter = Multistart(table, tokens, values, SCALE, reduction)
        # Likely forms deserve more starts, and those with many constants need more.
        shares = np.exp(-priors / 10) * np.maximum(np.isnan(values).sum(axis=1), 0.5) ** 2
        quick_batches = 1 if reduction else self.batches - 1 + 2 * (table.rows <= FEW_ROWS)
        for _ in substituted.searched_columns[:3]:
            for chosen in _systematic_sample(shares, quick_batches * BATCH, rng).reshape(-1, BATCH):
                fitter.fit(chosen, rng)
            fitter.refine(priors, self.survivors, rng)
            yield Proposal()
        count = self.proposed // (6 if reduction else 1 + 2 * bool(table.group_labels))
        yield Proposal(list(fitter.likeliest(priors, count, polisher)))

    def _placed(
        self, table: Problem, is_reduced: bool, polisher: Polisher, rng: np.random.Generator
    ) -> Iterator[_Forms]:
        columns = table.searched_columns
        has_powers = op.POW.token in polisher.options.operators
        has_logarithm = op.LOG.token in polisher.options.operators
        composes = self.composes and has_powers and 1 < len(columns) <= MOST_COMPOSED
        positive = [c for c in columns if composes and (table.columns[c] > 0).all()]
        exponents = _exponents(table, positive)
        for count, (trees, all_forms) in _forms(composes, self.excluded).items():
            is_usable = (all_forms.tokens != op.PAD).sum(axis=1) <= polisher.options.max_size
            is_usable &= list(map(polisher.uses_allowed_operators, trees))
            forms = _Forms._make(part[is_usable] for part in all_forms)
            for placement in self._placements(columns, count, rng) if is_usable.any() else ():
                renamed = np.r_[: op.FIRST_VARIABLE, op.FIRST_VARIABLE + np.array(placement)]
                placed = forms._replace(tokens=renamed[forms.tokens].astype(np.int32))
                yield placed
                if self.composes and len(columns) == 1:
                    baseline = [op.ADD.token, op.CONSTANT]
                    yield _prefixed(placed, baseline, [0, np.nan], COMPOSITION_COST)
                if composes and has_logarithm and count == len(columns):
                    logarithm = [op.ADD.token, op.CONSTANT, op.LOG.token]
                    yield _prefixed(placed, logarithm, [0, np.nan, 0], COMPOSITION_COST)
                other_powers = {c: power for c, power in exponents.items() if c not in placement}
                if other_powers:
                    placed = _times_powers(placed, other_powers)
                    yield placed
                # A reduction leaves open what power of a group belongs to its prefactor.
                if (composes or (is_reduced and has_powers)) and count < 3:
                    for column in placement:
                        yield _times_powers(placed, {column: FREE_EXPONENT if is_reduced else 1.0})

    def _placements(self, columns: list[int], count: int, rng: np.random.Generator) -> list[Any]:
        if math.perm(len(columns), count) <= self.placements:
            return list(itertools.permutations(columns, count))
        drawn = (rng.permutation(columns)[:count].tolist() for _ in range(self.placements))
        return list(dict.fromkeys(map(tuple, drawn)))


def _systematic_sample(shares: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Places, each as often as its share says. Independent draws would leave many out."""
    edges = np.cumsum(shares)
    return np.searchsorted(edges[:-1], (np.arange(count) + rng.random()) / count * edges[-1])


@functools.cache
def _forms(composes: bool, excluded: frozenset[Form]) -> dict[int, tuple[list[Node], _Forms]]:
    """By their number of columns."""
    plain = {skeleton(tree): tree for tree in textbook_formulas() if tree.columns()}.values()
    priors = {t: prior_cost(t, 1) + ROUGH_CONSTANT_COST * len(t.free_values()) for t in plain}
    if excluded:
        priors = {tree: prior for tree, prior in priors.items() if form_of(tree) not in excluded}
    for operator in (op.MUL, op.DIV) if composes else ():
        pair = call(operator, variable(0), variable(1))
        for tree in [tree for tree in priors if tree.columns() == [0]]:
            priors.setdefault(tree.map_columns([pair].__getitem__), priors[tree] + COMPOSITION_COST)
    forms = {}
    for count in sorted({len(tree.columns()) for tree in priors}):
        trees = [tree for tree in priors if len(tree.columns()) == count and tree.size <= SLOTS]
        tokens, values = host_arrays(trees, SLOTS)
        starts = np.where(tokens == op.CONSTANT, np.nan, values).astype(np.float32)
        forms[count] = trees, _Forms(tokens, starts, np.array([priors[t] for t in trees]))
    return forms


def _exponents(table: Problem, columns: list[int]) -> dict[int, float]:
    """Those of the power law that is nearest in the logarithms."""
    logarithms = np.log(np.vstack([table.columns[columns], np.full(table.rows, math.e)]))
    target = np.log(np.abs(table.y) + table.target_floor / 10)
    return dict(zip(columns, np.linalg.lstsq(logarithms.T, target)[0].tolist(), strict=False))


def _times_powers(programs: _Forms, exponents: dict[int, float]) -> _Forms:
    """An exponent that is nearly whole or half is made so, and the others are fitted."""
    halves = {column: round(2 * exponent) for column, exponent in exponents.items()}
    rounded = {c: n / 2 for c, n in halves.items() if abs(2 * exponents[c] - n) < ROUNDED_WITHIN}
    exponents = exponents | rounded
    kinds = {column: op.FROZEN if column in rounded else op.CONSTANT for column in exponents}
    factors = [(op.MUL.token, op.POW.token, op.FIRST_VARIABLE + c, k) for c, k in kinds.items()]
    starts = [(0, 0, 0, exponent) for exponent in exponents.values()]
    return _prefixed(programs, factors, starts, COMPOSITION_COST * len(exponents))


def _prefixed(programs: _Forms, tokens: Any, starts: Any, cost: float) -> _Forms:
    has_room = programs.tokens[:, -np.size(tokens)] == op.PAD

    def joined(prefix: Any, rest: np.ndarray) -> np.ndarray:
        prefixes = np.tile(np.ravel(prefix).astype(rest.dtype), (has_room.sum(), 1))
        return np.hstack([prefixes, rest[has_room]])[:, :SLOTS]

    priors = programs.priors[has_room] + cost
    return _Forms(joined(tokens, programs.tokens), joined(starts, programs.values), priors)
