"""Shards run side by side and ahead of the host, and none of that shows in a result."""

import dataclasses
import time
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from gesr_jax import Hardware
from gesr_jax.editors.schedule import CHEAP_CANDIDATES, guidance_schedule
from gesr_jax.evolution import hardware, islands
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.devices import Devices
from gesr_jax.evolution.epochs import sharding_for
from gesr_jax.evolution.islands import Evolution
from gesr_jax.fitters import LevenbergMarquardt
from gesr_jax.kernels import cpu, portable
from gesr_jax.language.tree import variable
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.problem.transforms import Residual

pytestmark = pytest.mark.skipif(bool(cpu.why_missing()), reason="the C++ kernel is not built")
RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (30, 2))
Y = X[:, 0] * np.sin(X[:, 1]) + RNG.normal(0, 0.05)
PLENTY = 10**7


@pytest.fixture
def on_cores(monkeypatch):
    def evolution(cores):
        placement, fitter = hardware.place("cpu"), LevenbergMarquardt()
        guidance = dataclasses.replace(CHEAP_CANDIDATES, after=30_000)
        schedule = guidance_schedule(guidance, None, placement)
        parts = (check_problem(X, Y), check_options(), placement, fitter, EvolutionConfig())
        with monkeypatch.context() as patch:
            patch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
            return Evolution(*parts, schedule)

    return evolution


def advance(search, epochs, budget=PLENTY):
    for _ in range(epochs):
        search.prepare()
        search.advance(budget - search.evaluations)
    return search


def assert_alike(first, second):
    first.pause(), second.pause()
    np.testing.assert_equal(*(jax.tree.leaves(search.snapshot()) for search in (first, second)))


def test_epochs_run_ahead_change_nothing_when_islands_restart_or_a_guide_joins(on_cores):
    searches = [advance(on_cores(cores), 3) for cores in (1, 2)]
    for search in searches:
        search.adopt(Residual(variable(0)))
        advance(search, 2).pause()
        advance(search, 2)
    assert searches[0].guided_evaluations > 0
    assert_alike(*searches)


def test_epochs_run_ahead_change_nothing_when_they_grow_longer(on_cores, monkeypatch):
    monkeypatch.setattr("gesr_jax.evolution.islands.EARLY_GENERATIONS", 12)
    searches = [advance(on_cores(cores), 6) for cores in (1, 2)]
    assert searches[0].generations == 4 * 3 + 2 * 8
    assert_alike(*searches)


@pytest.mark.parametrize(("rows", "lengths"), [(128, (3, 8)), (200, (1, 5)), (2048, (1, 1))])
def test_an_epoch_has_fewer_generations_early_and_on_more_rows(rows, lengths):
    columns = np.random.default_rng(0).normal(size=(3000, 2))
    table = check_problem(columns, columns.prod(axis=1))
    parts = (table, check_options(), hardware.place("cpu"), LevenbergMarquardt(), EvolutionConfig())
    search = Evolution(*parts, rows=rows)
    early, search.generations = search._epoch_length(), 48
    assert (early, search._epoch_length()) == lengths


def test_one_of_two_shards_runs_while_the_host_works(on_cores):
    search = advance(on_cores(2), 1)
    cores, deadline = search._runner._cores, time.monotonic() + 60
    search._runner.discard()
    with cores.acquired():  # as if one shard were running

        def meanwhile():
            while len(cores._waiting) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.001)

        search.advance(PLENTY, meanwhile)
    search.pause()


@pytest.mark.parametrize(
    ("fitter", "is_whole"),
    [
        (LevenbergMarquardt(), False),
        (LevenbergMarquardt(steps=7), True),
    ],
)
def test_only_the_default_fitter_ends_hopeless_fits(fitter, is_whole):
    parts = (check_problem(X, Y), check_options(), hardware.place("cpu"), fitter)
    configs = (EvolutionConfig(), EvolutionConfig(stops_hopeless_fits=False))
    ours, whole = (advance(Evolution(*parts, config), 2) for config in configs)
    ours.pause(), whole.pause()
    assert np.array_equal(ours._host_archive().loss, whole._host_archive().loss) == is_whole


def test_a_snapshot_holds_no_epoch_that_ran_ahead(on_cores):
    whole, resumed = advance(on_cores(2), 3), on_cores(1)
    resumed.restore(whole.snapshot())
    assert_alike(advance(whole, 3), advance(resumed, 3))


def test_guides_slow_down_once_nothing_is_left_to_gain(on_cores):
    search = advance(on_cores(2), 12)
    search.pause()
    for paces in search.snapshot()["paces"]:
        assert paces["insertion"]["period"] > 2 and paces["editors"]["period"] > 8


def test_a_budget_of_what_a_search_spent_repeats_it(on_cores):
    stopped = advance(on_cores(2), 3)
    assert_alike(stopped, advance(on_cores(2), 3, stopped.evaluations))


@pytest.mark.parametrize("budget", [1, 5000, 14_000, 30_001])
def test_shards_spend_one_budget_exactly(on_cores, budget):
    searches = [on_cores(cores) for cores in (1, 2)]
    for search in searches:
        while search.evaluations < budget:
            advance(search, 1, budget)
        assert search.evaluations == budget
    assert_alike(*searches)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"population": 512, "threads": 8}, (1, 0, 8)),
        ({"population": 8192, "threads": 1}, (2, 0, 1)),
        ({"population": 8192}, (2, 2, cpu.KERNEL.threads)),
        ({"population": 34816}, (17, 16, cpu.KERNEL.threads)),
        ({"population": 8192, "threads": 6}, (2, 2, 3)),
        ({"population": 65536, "threads": 4}, (8, 4, 1)),
        ({"population": 18432, "threads": 12}, (9, 9, 1)),
    ],
)
def test_the_shards_together_keep_to_the_threads_given(monkeypatch, settings, expected):
    placement = hardware.place(Hardware("cpu", **settings))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    sharding = sharding_for(placement, hardware.sizes_of(settings["population"], 40))
    assert (sharding.shards, sharding.workers, sharding.placement.backend.threads) == expected


@pytest.mark.parametrize(("cores", "is_single"), [(2, True), (4, True), (6, False), (8, True)])
def test_a_fit_has_one_thread_where_the_shards_fill_the_cores(monkeypatch, cores, is_single):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    sharding = sharding_for(hardware.place("cpu"), hardware.sizes_of(65536, 40))
    assert (sharding.placement.backend.threads == 1) == is_single


@pytest.mark.parametrize(("devices", "cores", "workers"), [(1, 8, 1), (1, 1, 0), (2, 8, 0)])
def test_a_lone_accelerator_runs_ahead_of_the_host(monkeypatch, devices, cores, workers):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    placement = hardware.Placement(portable, Devices((SimpleNamespace(platform="gpu"),) * devices))
    sharding = sharding_for(placement, hardware.sizes_of(65536, 40))
    assert (sharding.shards, sharding.workers) == (1, workers)


def test_one_worker_runs_ahead_to_the_results_of_none(on_cores, monkeypatch):
    inline = on_cores(1)
    monkeypatch.setattr(islands, "sharding_for", lambda *a: sharding_for(*a)._replace(workers=1))
    threaded = on_cores(1)
    for search in (inline, threaded):
        advance(search, 3)
    assert threaded._runner._started and not inline._runner._started
    threaded.pause()
    assert_alike(inline, threaded)
