"""A guide's share follows what its children gain."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from gesr_jax import encode
from gesr_jax.editors import Guidance
from gesr_jax.evolution import archive as archives
from gesr_jax.evolution.guides import Pace
from gesr_jax.kernels.contract import Fit


def passes_by_epoch(guidance, gains_a_pass, shortest=1):
    """In epochs of 8 generations. A pass costs 100 evaluations, each of which would gain 0.01."""
    guide = SimpleNamespace(periods=guidance.period_range(shortest), cost=100)
    pace, counts = Pace().within(guide.periods), []
    for gain in gains_a_pass:
        for _ in range(8):
            pace = pace.advanced()
        counts.append(pace.passes)
        pace = pace.adapted(guide, gain * pace.passes, 0.01)
    return counts


def test_a_guide_slows_while_it_gains_less_than_its_cost_would_and_then_recovers():
    counts = passes_by_epoch(Guidance(adaptive=True), [1.1] * 2 + [0.9] * 9 + [1.1] * 7)
    assert counts[:6] == [8, 8, 8, 4, 2, 1]
    assert sum(counts[6:10]) == 2
    assert counts[-2:] == [8, 8]


@pytest.mark.parametrize("gain", [0, 5])
def test_a_fixed_share_stays_whatever_it_gains(gain):
    assert passes_by_epoch(Guidance(), [gain] * 3, shortest=4) == [2, 2, 2]
    assert passes_by_epoch(Guidance(first_population_only=True), [gain] * 3) == [1, 0, 0]


def test_a_childs_gain_is_over_the_best_program_that_is_no_larger():
    archive = archives.empty_archive(2, 8)
    archive.loss[0, [0, 2, 6], [0, 5, 1]] = 0.5, 0.2, 0.001
    texts = ["x0", "sin(x0)", "x0 + x1", "x0*x1 + x2", "x0*x1 + x2", "x0*x1 + x2", "x0*x1*x2*x3"]
    tokens = np.stack([encode(texts, length=8).tokens] * 2)
    loss = np.float32([[0.4, 0.4, 0.199, 0.1, 1e-9, np.inf, 0.1]] * 2)
    fit = Fit(None, loss.reshape(-1), None, None)
    gains = jax.jit(archives.front_gains)(archive, archives.cells_of(tokens), fit)
    np.testing.assert_allclose(gains[0], np.log([1.25, 1.25, 1, 2, np.e, 1, 1]), atol=1e-6)
    # On an empty island, the rival is the best constant.
    np.testing.assert_allclose(gains[1], [np.log(2.5)] * 2 + [1, 1, 1, 0, 1], atol=1e-6)
