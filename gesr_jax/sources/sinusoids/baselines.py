"""Splits a target into a baseline, and an envelope times a signal that may be a sinusoid."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.language.tree import Node, constant, frozen, values
from gesr_jax.sources.pursuit.greedy import Tuning, median
from gesr_jax.sources.sinusoids.envelopes import envelope_of, errors_of, robustly_fitted, sizes_of
from gesr_jax.sources.sinusoids.sampled_pursuit import SampledPursuit

BASELINE = Tuning(steps=8, patience=2, factors=100, price=0.012, entry_price=0.012)
ENVELOPES = 3  # that are tried
RIVAL_DEVIATION = 1.6  # a split whose errors are within this factor of the least is as good
BIMODAL_KURTOSIS = 2.1
OUTLIER = 2.5  # times the typical error


class Split(NamedTuple):
    power: int  # of the target, which is what is split
    baseline: Node
    envelope: Node
    signal: np.ndarray  # [N]: the errors over the envelope, with 0 for outliers
    deviation: float  # the typical error, in the unit of the target itself
    kurtosis: float  # without the outliers: 1.5 for a sinusoid, and 2.9 for Gaussian noise

    @property
    def is_bimodal(self) -> bool:
        """Whether the signal crowds at two crests, which betrays a sinusoid of any phase."""
        return self.kurtosis < BIMODAL_KURTOSIS


def likeliest_split(pursuit: SampledPursuit, powers: dict[int, np.ndarray]) -> Split:
    """A baseline may absorb the slow part of a chirp, so the closest split need not be the one."""
    splits = [split for power in powers.items() for split in _splits(pursuit, *power)]
    # The target's square must be clearly closer, since its root makes the formula longer.
    closest = min(splits, key=lambda split: np.fmin(split.deviation * split.power**0.5, np.inf))
    rivals = (split for split in splits if split.deviation < RIVAL_DEVIATION * closest.deviation)
    bimodal = (split for split in rivals if split.is_bimodal)
    return min(bimodal, key=lambda split: split.kurtosis, default=closest)


def _splits(pursuit: SampledPursuit, power: int, target: np.ndarray) -> Iterator[Split]:
    """With a constant baseline; then with the baseline and the envelope found in turn."""
    y, table = pursuit.table.y, pursuit.table.with_target(target)
    magnification = _geometric_mean(power * np.abs(y[y != 0]) ** (power - 1))

    def split(baseline: Node, envelope: Node) -> Split:
        sizes, signs = sizes_of(envelope, table), np.sign(values(envelope, table.columns))
        baseline = robustly_fitted(baseline, table, sizes, steps=1)
        signal = errors_of(baseline, table, sizes) * signs
        typical = np.quantile(np.abs(signal), 0.8)
        is_kept = np.abs(signal) <= OUTLIER * typical
        squares = (signal[is_kept] / typical) ** 2
        kurtosis = np.fmin(len(squares) * (squares @ squares) / squares.sum() ** 2, np.inf)
        deviation = typical * _geometric_mean(sizes) / magnification
        return Split(power, baseline, envelope, signal * is_kept, float(deviation), float(kurtosis))

    level = constant(median(target))
    for envelope in dict.fromkeys([frozen(1), envelope_of(table, target - level.value)]):
        yield split(level, envelope)
    envelope, tried = frozen(1), list[Node]()
    while envelope not in tried:
        tried.append(envelope)
        yield (last := split(pursuit.sum(target, sizes_of(envelope, table), BASELINE), envelope))
        if len(tried) == ENVELOPES:
            return
        envelope = envelope_of(table, target - values(last.baseline, table.columns))


def _geometric_mean(sizes: np.ndarray) -> np.float64:
    return np.float64(np.exp(np.log(sizes).sum() / len(sizes)))
