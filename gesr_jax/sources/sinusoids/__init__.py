"""Finds sinusoids of many cycles whose phase is a sum of terms, such as waves and chirps.

A fit has no gradient toward such a phase until nearly all of it is right, so evolution takes the
sinusoid for noise. Here periodograms find the phase, in what a baseline leaves of the target.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, frozen, values
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.base import (
    Proposal,
    SearchState,
    Source,
    Steps,
    resumed,
    why_no_sums,
    without_warnings,
)
from gesr_jax.sources.sinusoids.baselines import Split, likeliest_split
from gesr_jax.sources.sinusoids.connection import PhaseConnection
from gesr_jax.sources.sinusoids.periodogram import spreads
from gesr_jax.sources.sinusoids.phases import PhaseFitter, Subsets
from gesr_jax.sources.sinusoids.sampled_pursuit import SampledPursuit
from gesr_jax.sources.sinusoids.unwrapping import Unwrapping
from gesr_jax.sources.sums import linear_combination


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sinusoids(Source):
    name = "sinusoids"
    after: int = 150_000
    least_rows: int = 50  # on fewer, some phase fits the noise
    rows: int = 1024
    most_columns: int = 12
    terms: int = 6000  # in the dictionary of an unwrapped phase
    scanned_terms: int = 1200  # the simplest, which is also the size of the baseline's dictionary
    most_kurtosis: float = 4.0  # a sinusoid may hide in Gaussian noise, or fade into it
    monomials: int = 100  # that define the subsets, if the signal is bimodal
    expansions: int = 12
    least_score: float = 15  # nats
    most_unexplained: float = 0.8  # of the signal; some wave takes a little of any misfit
    least_cycles: float = 2  # a slower sinusoid imitates any bend, and is left to evolution
    most_waves: int = 3
    spare_nodes: int = 24  # beyond `max_size`, since its formulas have yet to be simplified

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if op.SIN.token not in options.operators:
            return "It needs the operator sin."
        return why_no_sums(problem, options, self.most_columns, self.least_rows)

    def load(self) -> None:
        import scipy.fft  # noqa: F401

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        yield from resumed(self._proposals(search), memory)
        return None

    def _proposals(self, search: SearchState) -> Iterator[Proposal]:
        table = _averaged(search.sample(self.rows, np.random.default_rng(search.options.seed)))
        if table.rows >= self.least_rows and table.searched_columns:
            with contextlib.suppress(np.linalg.LinAlgError):  # the target's square may overflow
                for trees in without_warnings(self._formulas(table, search.options)):
                    yield Proposal(list(filter(search.polisher().uses_allowed_operators, trees)))

    def _formulas(self, table: Problem, options: Options) -> Iterator[list[Node]]:
        """After each slice of work. Each has one more sinusoid than the last."""
        operators = options.operators - {op.TANH.token}  # which imitates signs and plateaus
        # Until the wave is known, a baseline with these would take a part of it.
        aperiodic = operators - {op.SIN.token, op.COS.token}
        of_baselines, of_phases = SampledPursuit(table, aperiodic, self.scanned_terms), None
        has_one_sign = table.y.min() >= 0 or table.y.max() <= 0
        powers, earlier = [1, 2] if has_one_sign else [1], frozen(0)
        for _ in range(self.most_waves):
            known = values(earlier, table.columns)
            split = likeliest_split(of_baselines, {p: table.y**p - known for p in powers})
            if not split.kurtosis < self.most_kurtosis:
                return
            of_phases = of_phases or SampledPursuit(table, operators, self.terms)
            if not (phase := (yield from self._phase(split, of_phases))):
                return
            for wave in Unwrapping(of_phases, split).waves(earlier, phase):
                powers, earlier, tree = [split.power], wave.sinusoids, wave.tree
                yield []
            if tree.size > options.max_size + self.spare_nodes:
                return
            root = call(op.MUL, frozen(np.sign(table.y.sum())), call(op.SQRT, tree))
            yield [tree if split.power == 1 else root]

    def _phase(
        self, split: Split, pursuit: SampledPursuit
    ) -> Generator[list[Node], None, Node | None]:
        table, trees = pursuit.table, pursuit.simplest_terms(self.scanned_terms)
        terms = np.array([values(tree, table.columns) for tree in trees])
        is_usable = np.isfinite(terms).all(axis=1) & (spreads(terms) > 0)
        if not (trees := list(itertools.compress(trees, is_usable))):
            return None
        subsets = Subsets(table.columns[table.searched_columns], self.monomials * split.is_bimodal)
        fitter = PhaseFitter(split.signal, terms[is_usable], subsets)
        for phase in PhaseConnection(fitter).phases(self.expansions):
            is_slow = spreads(fitter.angles(phase)) < 2 * np.pi * self.least_cycles
            is_strong = phase.score > self.least_score and phase.unexplained < self.most_unexplained
            is_clear = is_strong and not is_slow
            if not (is_clear or split.is_bimodal):
                break
            yield []
        if not is_clear:
            return None
        return linear_combination(phase.frequencies, [trees[place] for place in phase.terms])


@np.errstate(all="ignore")
def _averaged(table: Problem) -> Problem:
    """With one row for all replicates, which share their misfit and so prove no wave."""
    columns, points = np.unique(table.columns, axis=1, return_inverse=True)
    weights = np.bincount(points.ravel(), table.weights)
    y = np.bincount(points.ravel(), table.weights * table.y) / weights
    return dataclasses.replace(table, columns=columns, y=y, weights=weights, x_sigma=None)
