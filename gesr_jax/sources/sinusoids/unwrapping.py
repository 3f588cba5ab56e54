"""From a phase that is right to within a cycle, to the whole formula.

Once the cycles are counted, the phase is a plain target, in which matching pursuit finds terms
that were beyond the scans. And without the sinusoid, it finds the small terms of the baseline.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, sum_of, values
from gesr_jax.selection.refit import linear_fit
from gesr_jax.sources.pursuit.greedy import ROUNDING, TYPICAL, Tuning, median
from gesr_jax.sources.sinusoids.baselines import Split
from gesr_jax.sources.sinusoids.envelopes import envelope_of, errors_of, robustly_fitted, sizes_of
from gesr_jax.sources.sinusoids.sampled_pursuit import SampledPursuit

PURSUIT = Tuning(steps=10, patience=2, splits=True, price=0.03, entry_price=0.1)
ROUNDS, LEAST_GAIN, NODE_PRICE = 4, 0.1, 0.02  # the last two in log loss
ABOVE_NOISE = 5  # times the median error, for a row to show the envelope
LEAST_SLOPE = 0.2  # at a crest the phase is poorly known, though not infinitely so


class WaveFormula(NamedTuple):
    """`baseline + earlier + amplitude * sin(phase)`, where `earlier` holds other sinusoids."""

    baseline: Node
    earlier: Node
    amplitude: Node
    phase: Node

    @classmethod
    def of(cls, tree: Node) -> "WaveFormula":
        baseline, sinusoids = tree.children
        earlier, last = sinusoids.children
        amplitude, sine = last.children
        return cls(baseline, earlier, amplitude, *sine.children)

    @property
    def sinusoids(self) -> Node:
        return call(op.ADD, self.earlier, call(op.MUL, self.amplitude, call(op.SIN, self.phase)))

    @property
    def tree(self) -> Node:
        return call(op.ADD, self.baseline, self.sinusoids)


class Unwrapping:
    def __init__(self, pursuit: SampledPursuit, split: Split) -> None:
        self._pursuit, self._split = pursuit, split
        self._table = pursuit.table.with_target(pursuit.table.y**split.power)
        self._sizes = sizes_of(split.envelope, self._table)

    def waves(self, earlier: Node, phase: Node) -> Iterator[WaveFormula]:
        """The best after each round, in which its parts are sought again in turn."""
        split, angles = self._split, values(phase, self._table.columns)
        a, b = linear_fit(np.array([np.sin(angles), np.cos(angles)]), split.signal)
        amplitude = call(op.MUL, constant(np.hypot(a, b)), split.envelope)
        shifted = call(op.ADD, phase, constant(np.arctan2(b, a)))
        _, wave = self._fitted(WaveFormula(split.baseline, earlier, amplitude, shifted))
        for _ in range(ROUNDS):
            # Unlike the wave, the noise that it leaves may not follow the envelope.
            errors = errors_of(wave.tree, self._table, 1)
            self._sizes = sizes_of(envelope_of(self._table, errors), self._table)
            first_cost, wave = self._fitted(wave)
            cost, wave = self._pruned(first_cost, wave)
            for change in (self._with_baseline, self._with_amplitude, self._with_phase):
                cost, wave = min((cost, wave), self._fitted(change(wave)))
            yield wave
            if not cost < first_cost - LEAST_GAIN:
                return

    def _pruned(self, cost: float, wave: WaveFormula) -> tuple[float, WaveFormula]:
        """A term that only scrambles a few rows would confirm itself once they are unwrapped."""
        for place in reversed(range(len(_terms(wave.phase)))):
            terms = _terms(wave.phase)
            if terms.pop(place).columns() and len(terms) > 1:
                cost, wave = min((cost, wave), self._fitted(wave._replace(phase=sum_of(terms))))
        return cost, wave

    def _fitted(self, wave: WaveFormula) -> tuple[float, WaveFormula]:
        """Its Cauchy loss with the price of its nodes, and the refitted formula."""
        tree = robustly_fitted(wave.tree, self._table, self._sizes, steps=6)
        errors = np.abs(errors_of(tree, self._table, self._sizes))
        rounding = ROUNDING * median(np.abs(self._table.y / self._sizes))
        scale = np.quantile(errors, TYPICAL) + rounding
        cost = 2 * np.mean(np.log(scale + errors**2 / scale)) + NODE_PRICE * tree.size
        return float(np.fmin(cost, np.inf)), WaveFormula.of(tree)

    def _with_baseline(self, wave: WaveFormula) -> WaveFormula:
        rest = self._table.y - values(wave.sinusoids, self._table.columns)
        return wave._replace(baseline=self._pursuit.sum(rest, self._sizes, PURSUIT))

    def _with_amplitude(self, wave: WaveFormula) -> WaveFormula:
        baseline, earlier, _, angles = (values(part, self._table.columns) for part in wave)
        sines, rest = np.sin(angles), self._table.y - baseline - earlier
        noise = self._sizes * median(np.abs(errors_of(wave.tree, self._table, self._sizes)))
        shows_envelope = (np.abs(sines) > 0.5) & (np.abs(rest) > ABOVE_NOISE * noise)
        ratios = np.where(shows_envelope, rest / sines, np.nan)
        envelope = envelope_of(self._table, ratios)
        factor = np.nanmedian([*ratios / values(envelope, self._table.columns), 0])
        return wave._replace(amplitude=call(op.MUL, constant(factor), envelope))

    def _with_phase(self, wave: WaveFormula) -> WaveFormula:
        """Pursues the angles that meet the target, and are nearest to those that it has."""
        baseline, earlier, amplitude, angles = (values(part, self._table.columns) for part in wave)
        sines = np.nan_to_num((self._table.y - baseline - earlier) / amplitude)
        principal = np.arcsin(np.clip(sines, -1, 1))
        shifts = (np.array([principal, np.pi - principal]) - angles + np.pi) % (2 * np.pi) - np.pi
        unwrapped = angles + np.where(np.abs(shifts[0]) < np.abs(shifts[1]), *shifts)
        slopes = sizes_of(wave.amplitude, self._table) * np.maximum(np.cos(principal), LEAST_SLOPE)
        deviations = self._sizes / slopes
        return wave._replace(phase=self._pursuit.sum(unwrapped, deviations, PURSUIT))


def _terms(tree: Node) -> list[Node]:
    is_sum = tree.token == op.ADD.token
    return [term for child in tree.children for term in _terms(child)] if is_sum else [tree]
