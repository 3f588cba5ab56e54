import itertools
import subprocess
import sys

import jax
import numpy as np
import pytest

import gesr_jax
from gesr_jax.evolution import structure
from gesr_jax.evolution.devices import Devices
from gesr_jax.evolution.island_configs import reduced_configs
from gesr_jax.kernels import cpu
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression
from gesr_jax.problem.options import check_options
from gesr_jax.problem.problem import check_problem
from gesr_jax.problem.transforms import make_transform

RNG = np.random.default_rng(0)
X, FAR = RNG.uniform(1, 3, (80, 4)), RNG.uniform(0.5, 6, (30, 4))
SUBSTITUTION = ChangeOfVariables((Expression(parse("x1 / x2")),), Expression(parse("x0")))


def law(a, b, c, d):
    return a * d * np.log(1 + b * d / c) / np.tanh(b * d / c)


@pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
def test_a_search_finds_a_law_that_holds_a_group_twice():
    result = gesr_jax.search(X, law(*X.T), max_evaluations=600_000, guidance="none")
    assert result.stop_reason == "exact"
    np.testing.assert_allclose(result.best.predict(FAR), law(*FAR.T), rtol=1e-9)


@pytest.mark.parametrize(
    ("columns", "y"),
    [
        (X * [1e150, 1e-150, 1, 1], X[:, 0] / X[:, 1] + X[:, 2]),
        (X, 1e-250 * law(*X.T)),
        (X, np.maximum(X[:, 0] - 2, 0)),
        (X, np.ones(80)),
        (np.round(X), np.round(X[:, 0]) * np.round(X[:, 1] - 2)),
        (X[:, [0, 0, 1]] * [1, -2, 1], X[:, 0] ** 2 + X[:, 1]),
        (1e9 + 1e-5 * X, law(*X.T)),
        (X[:3], X[:3, 0]),
    ],
)
def test_whatever_the_scout_brings_from_an_awkward_table_is_exact(columns, y):
    way = structure.StructureDetection(
        check_problem(columns, y), check_options(), Devices.of(jax.devices()[0])
    )
    found = [formula for _ in range(60) for formula in way.step(structure.STARTS_AFTER).formulas]
    assert way.snapshot()["is_back"]
    for tree in found:
        np.testing.assert_allclose(values(tree, columns.T), y, atol=1e-8 * np.abs(y).max())


def test_a_reduction_is_tried_both_ways_up():
    substitution = ChangeOfVariables(
        (*SUBSTITUTION.groups, Expression(parse("x0 - x3"))), SUBSTITUTION.prefactor
    )
    first, second = (
        [values(g.tree(), X.T) for g in turned.groups] for turned in substitution.orientations()
    )
    np.testing.assert_allclose(second, [1 / first[0], first[1]])


def test_relative_errors_in_a_frame_do_not_depend_on_the_prefactor():
    wide = X * np.array([np.logspace(-3, 3, 80), *itertools.repeat(np.ones(80), 3)]).T
    problem = check_problem(wide, wide[:, 0] * (5 + 0.01 * wide[:, 1]))
    weights = (
        make_transform(problem, relative=True, substitution=SUBSTITUTION).arrays(problem).weights
    )
    assert weights.max() < 1.1 * weights.min()


def test_a_restored_scout_does_no_work_twice(monkeypatch):
    def new():
        problem = check_problem(X, law(*X.T))
        return structure.StructureDetection(problem, check_options(), Devices.of(jax.devices()[0]))

    first, second = new(), new()
    while not first.step(structure.STARTS_AFTER).substitution:
        pass
    first.step(structure.STARTS_AFTER)
    second.restore(first.snapshot())
    searches = []
    monkeypatch.setattr("gesr_jax.sources.symmetries.reduction.gradients_of", None)
    monkeypatch.setattr(
        "gesr_jax.sources.enumeration.meet_in_the_middle._nearest",
        lambda *a: searches.append(a) or [],
    )
    second.step(structure.STARTS_AFTER)
    assert len(searches) == 1


def test_no_island_gets_a_copy_of_a_column_or_a_frame_that_is_too_large():
    problem = check_problem(X[:, [0, 1, 2, 0]], law(*X.T))
    island_configs = itertools.islice(reduced_configs(problem, check_options(), SUBSTITUTION), 6)
    used = {
        c
        for config in island_configs
        for g in config.transform.substitution.groups
        for c in g.tree().columns()
    }
    assert used == {0, 1, 2}
    wide = ChangeOfVariables(SUBSTITUTION.groups, Expression(parse("x0 * x1 * x2")))
    assert next(reduced_configs(problem, check_options(max_size=9), wide), None)
    assert not next(reduced_configs(problem, check_options(max_size=6), wide), None)


def test_a_search_starts_without_the_optimisers_of_scipy():
    code = "import sys, gesr_jax; gesr_jax.search; print('scipy.optimize' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
