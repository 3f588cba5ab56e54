"""When a search stops before its limit."""

import dataclasses

import numpy as np
import pytest

import gesr_jax
from gesr_jax.engine.checking import check_setup
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.convergence import Convergence, Patience
from gesr_jax.engine.search import Search
from gesr_jax.evolution.hall_of_fame import Elite, HallOfFame
from gesr_jax.kernels import cpu
from gesr_jax.language.parsing import parse
from gesr_jax.language.population import host_arrays
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression
from gesr_jax.problem.options import check_options
from gesr_jax.problem.transforms import DataTransform, Scaling
from gesr_jax.sources.base import Proposal, Source
from gesr_jax.sources.residual import ResidualSearch

PLAIN = DataTransform((Scaling(),), Scaling())


def stops_at(history, rows=128):
    """`history` gives the size and loss that appear at some counts of evaluations."""
    convergence, hall = Convergence(Patience(evaluations=10)), HallOfFame()
    for evaluations in range(min(history), 300):
        if evaluations in history:
            size, loss = history[evaluations]
            elite = Elite(loss, size, PLAIN, *[np.zeros(0)] * 3)
            hall.by_transform.setdefault((PLAIN, rows), {})[size] = elite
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


def test_on_many_rows_a_longer_formula_that_pays_for_its_nodes_keeps_it_going():
    history = {1: (5, 0.01), 6: (25, 0.004)}
    assert (stops_at(history, rows=128), stops_at(history, rows=1000)) == (11, None)


@pytest.mark.parametrize(("group", "is_reached"), [("x0/x1", True), ("sin(x0 - x1)/x1", False)])
def test_the_nodes_inside_a_new_variable_count_too(group, is_reached):
    change = ChangeOfVariables((Expression(parse(group)),), Expression(parse("x0")))
    transform = dataclasses.replace(PLAIN, substitution=change)
    (tokens,), (constants,) = host_arrays([parse("x0*exp(x0)")], 8)
    convergence, hall = Convergence(Patience(evaluations=10)), HallOfFame()
    hall.by_transform[transform, 128] = {4: Elite(0.01, 4, transform, tokens, constants, None)}
    for evaluations in (1, 100):
        convergence.update(hall, evaluations)
    assert convergence.is_reached == is_reached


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


@pytest.mark.parametrize(
    ("digits", "groups", "source", "seconds"),
    [(17, None, Slow(), 1.25), (4, None, Slow(), 2.5), (17, 2, Slow(), 2.5), (17, None, None, 2.5)],
)
def test_polishing_waits_only_for_a_source_that_may_find_an_exact_law(
    digits, groups, source, seconds
):
    X = np.random.default_rng(0).uniform(1, 2, (400, 2))
    problem = check_problem(
        X, X.prod(axis=1).round(digits), groups=groups and np.arange(400) % groups
    )
    config = gesr_jax.Config(sources=(source,) if source else ())
    search = Search(check_setup(problem, check_options(time_limit=10), config=config), Clock(10))
    assert search.seconds_needed == pytest.approx(seconds + 0.4, abs=0.01)
