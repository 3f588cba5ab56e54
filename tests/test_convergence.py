"""When a search stops before its limit."""

import dataclasses

import numpy as np
import pytest

import gesr_jax
from gesr_jax.engine.convergence import Convergence, Patience
from gesr_jax.evolution.hall_of_fame import Elite, HallOfFame
from gesr_jax.kernels import cpu
from gesr_jax.problem.transforms import DataTransform, Scaling
from gesr_jax.sources.base import Proposal, Source
from gesr_jax.sources.residual import ResidualSearch

PLAIN = DataTransform((Scaling(),), Scaling())


def stops_at(history):
    """`history` gives the size and loss that appear at some counts of evaluations."""
    convergence, hall = Convergence(Patience(evaluations=10)), HallOfFame()
    for evaluations in range(min(history), 300):
        if evaluations in history:
            size, loss = history[evaluations]
            elite = Elite(loss, size, PLAIN, *[np.zeros(0)] * 3)
            hall.by_transform.setdefault((PLAIN, 128), {})[size] = elite
        convergence.update(hall, evaluations)
        if convergence.is_reached:
            return evaluations
    return None


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ({1: (5, 0.01)}, 11),
        ({50: (5, 0.01)}, 200),
        ({1: (5, 0.01), 6: (7, 0.001)}, 24),
        ({1: (5, 0.01), 6: (25, 0.009)}, 11),
        ({1: (5, 0.01), 6: (25, 1e-6)}, None),
        ({1: (1, 0.99)}, None),
    ],
    ids=["unbeaten", "resumed", "beaten", "overfitted", "approximated", "unexplained"],
)
def test_only_a_short_good_formula_that_stays_unbeaten_ends_it(history, expected):
    assert stops_at(history) == expected


@dataclasses.dataclass(frozen=True, kw_only=True)
class Slow(Source):
    name = "slow"

    def steps(self, search, memory):
        yield from [Proposal()] * 150


@pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
def test_a_noisy_line_ends_the_search_once_the_sources_have_ended():
    x = np.linspace(1, 5, 40)
    y = 2.3 * x + 7.1 + np.random.default_rng(0).normal(0, 0.2, 40)
    config = gesr_jax.Config(
        patience=Patience(evaluations=5000), sources=(ResidualSearch(), Slow())
    )
    seen, how = [], {"time_limit": 600, "backend": gesr_jax.Hardware(population=512)}
    result = gesr_jax.search(x[:, None], y, config=config, callback=seen.append, **how)
    assert (result.stop_reason, seen[-1].generations) == ("converged", 150)
    assert result.predict(x) == pytest.approx(np.polyval(np.polyfit(x, y, 1), x), rel=1e-3)
