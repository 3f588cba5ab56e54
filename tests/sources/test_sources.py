import dataclasses
import itertools
import subprocess
import sys

import numpy as np
import pytest
import sympy
import threadpoolctl
from scipy import special

import gesr_jax
from gesr_jax.engine.schedule import SourceSchedule
from gesr_jax.engine.threads import one_blas_thread
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.island_configs import reduced_configs
from gesr_jax.kernels import cpu
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression
from gesr_jax.problem.options import check_options
from gesr_jax.problem.transforms import make_transform
from gesr_jax.sources.base import Proposal, SearchState, Source
from gesr_jax.sources.enumeration import Enumeration
from gesr_jax.sources.symmetries import SymmetryDetection

needs_kernel = pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
RNG = np.random.default_rng(0)
X, FAR = RNG.uniform(1, 3, (80, 4)), RNG.uniform(0.5, 6, (30, 4))
SUBSTITUTION = ChangeOfVariables((Expression(parse("x1 / x2")),), Expression(parse("x0")))
AT_ONCE = (SymmetryDetection(after=0), Enumeration(after=0))


def law(a, b, c, d):
    return a * d * np.log(1 + b * d / c) / np.tanh(b * d / c)


def schedule_for(columns, y):
    state = SearchState(check_problem(columns, y), check_options(), None)
    return SourceSchedule(
        [s for s in AT_ONCE if not s.why_skipped(state.problem, state.options)], state
    )


@needs_kernel
def test_a_search_finds_a_law_that_holds_a_group_twice():
    result = gesr_jax.search(X, law(*X.T), max_evaluations=600_000, guidance="none")
    assert result.stop_reason == "exact"
    np.testing.assert_allclose(result.best.predict(FAR), law(*FAR.T), rtol=1e-9)


@needs_kernel
@pytest.mark.parametrize(
    "options",
    [
        {"constraints": {"max_depth": 30}},
        {"constraints": {"sign": "positive", "increasing": ["x0"]}},
        {"loss": "huber"},
        {"loss": "absolute"},
        {"groups": [0, 1] * 40},
        {"units": {"x0": "kg", "x1": "m", "x2": "m*s", "x3": "s", "y": "kg*s"}},
    ],
    ids=str,
)
def test_true_knowledge_does_not_switch_the_sources_off(options):
    config = gesr_jax.Config(sources=AT_ONCE, shortening=0)
    options = options | {"config": config, "guidance": "none"}
    result = gesr_jax.search(X, law(*X.T), max_evaluations=8000, **options)
    assert (result.stop_reason, result.skipped) == ("exact", {})
    group = 0 if "groups" in options else None
    np.testing.assert_allclose(result.best.predict(FAR, group), law(*FAR.T), rtol=1e-9)


@needs_kernel
def test_a_law_is_enumerated_in_one_group_and_fitted_to_all():
    groups, config = np.arange(80) % 2, gesr_jax.Config(sources=AT_ONCE, shortening=0)
    y = law(*X.T) * np.array([1.37, -4.21])[groups]
    result = gesr_jax.search(X, y, groups=groups, max_evaluations=12_000, config=config)
    np.testing.assert_allclose(result.best.predict(FAR, 1), -4.21 * law(*FAR.T), rtol=1e-9)


@needs_kernel
def test_an_exact_proposal_that_breaks_a_limit_is_not_reported():
    limits, config = {"arguments": {"log": 1, "tanh": 1}}, gesr_jax.Config(sources=AT_ONCE)
    result = gesr_jax.search(X, law(*X.T), constraints=limits, max_evaluations=8000, config=config)
    assert result.stop_reason == "max_evaluations"
    calls = [n for f in result.front for n in f.sympy().atoms(sympy.log, sympy.tanh)]
    assert [call for call in calls if not call.args[0].is_Atom] == []


@dataclasses.dataclass(frozen=True, kw_only=True)
class Oracle(Source):
    name = "oracle"

    def steps(self, search, memory):
        yield Proposal([parse("2.1 * x0 * erf(x1 - 1.9)")])
        return "It knows one formula."


@needs_kernel
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_source_in_one_class_reaches_the_result(noise, tmp_path):
    y = 2.3 * X[:, 0] * special.erf(X[:, 1] - 1.7) + noise * np.random.default_rng(
        1
    ).standard_normal(80)
    how = {"max_evaluations": 1500, "operators": ["+", "*", "erf"]}
    result = gesr_jax.search(X, y, config=gesr_jax.Config(sources=(Oracle(),)), **how)
    expected = 2.3 * FAR[:, 0] * special.erf(FAR[:, 1] - 1.7)
    np.testing.assert_allclose(result.predict(FAR), expected, atol=1e-9 + 5 * noise)
    assert result.skipped == ({"oracle": "It knows one formula."} if noise else {})
    result.save(tmp_path / "result.json")
    assert gesr_jax.load(tmp_path / "result.json").skipped == result.skipped
    with pytest.raises(ValueError, match="Pass it again as config="):
        gesr_jax.replay(result, X, y)


def test_a_source_is_left_out_by_name():
    names = [source.name for source in gesr_jax.Config().without("enumeration").sources]
    assert "enumeration" not in names and "symmetry detection" in names
    with pytest.raises(ValueError, match="Did you mean 'enumeration'"):
        gesr_jax.Config().without("enumerate")


@pytest.mark.parametrize(
    ("columns", "y", "is_found"),
    [
        (X * [1e150, 1e-150, 1, 1], X[:, 0] / X[:, 1] + X[:, 2], False),
        (X, 1e-250 * law(*X.T), True),
        (X, np.maximum(X[:, 0] - 2, 0), False),
        (X, np.ones(80), False),
        (np.round(X), np.round(X[:, 0]) * np.round(X[:, 1] - 2), True),
        (X[:, [0, 0, 1]] * [1, -2, 1], X[:, 0] ** 2 + X[:, 1], True),
        (np.tile(X[:40], (2, 1)), np.tile(law(*X[:40].T), 2), True),
        (1e9 + 1e-5 * X, law(*X.T), False),
        (X[:3], X[:3, 0], False),
    ],
)
def test_an_awkward_table_gives_its_law_or_fails_quietly(columns, y, is_found):
    schedule = schedule_for(columns, y)
    schedule.start_due(0)
    found = [tree for _ in range(60) for step in schedule.step() for tree in step.formulas]
    assert schedule.is_done
    errors = [np.abs(values(tree, columns.T) - y).max() / np.abs(y).max() for tree in found]
    assert np.isfinite(errors).all()
    assert min(errors, default=1) < 1e-7 or not is_found
    # Only after a reduction to one variable are inexact formulas proposed.
    assert max(errors, default=0) < 1e-7 or schedule.state.single_variables()


def test_a_reduction_is_tried_both_ways_up():
    substitution = ChangeOfVariables(
        (*SUBSTITUTION.groups, Expression(parse("x0 - x3"))), SUBSTITUTION.prefactor
    )
    first, second = (
        [values(g.tree(), X.T) for g in turned.groups] for turned in substitution.orientations()
    )
    np.testing.assert_allclose(second, [1 / first[0], first[1]])


def test_relative_errors_in_new_variables_do_not_depend_on_the_prefactor():
    wide = X * np.array([np.logspace(-3, 3, 80), *itertools.repeat(np.ones(80), 3)]).T
    problem = check_problem(wide, wide[:, 0] * (5 + 0.01 * wide[:, 1]))
    weights = (
        make_transform(problem, relative=True, substitution=SUBSTITUTION).arrays(problem).weights
    )
    assert weights.max() < 1.1 * weights.min()


def test_restored_sources_do_no_work_twice(monkeypatch):
    first, second = schedule_for(X, law(*X.T)), schedule_for(X, law(*X.T))
    first.start_due(0)
    while not first.state.reduction:
        first.step()
    first.step()
    second.restore(first.snapshot())
    searches = []
    monkeypatch.setattr("gesr_jax.sources.symmetries.reduction.gradients_of", None)
    monkeypatch.setattr(
        "gesr_jax.sources.enumeration.meet_in_the_middle._nearest",
        lambda *a: searches.append(a) or [],
    )
    second.start_due(0)
    second.step()
    assert (len(searches), second.state.reduction) == (1, first.state.reduction)


def test_no_island_gets_a_copy_of_a_column_or_a_reduction_that_is_too_large():
    problem = check_problem(X[:, [0, 1, 2, 0]], law(*X.T))
    island_configs = itertools.islice(
        reduced_configs(problem, check_options(), EvolutionConfig(), SUBSTITUTION), 6
    )
    used = {
        c
        for config in island_configs
        for g in config.transform.substitution.groups
        for c in g.tree().columns()
    }
    assert used == {0, 1, 2}
    wide = ChangeOfVariables(SUBSTITUTION.groups, Expression(parse("x0 * x1 * x2")))
    assert next(reduced_configs(problem, check_options(max_size=9), EvolutionConfig(), wide), None)
    assert not next(
        reduced_configs(problem, check_options(max_size=6), EvolutionConfig(), wide), None
    )


def test_a_search_starts_without_the_optimisers_of_scipy():
    code = "import sys, gesr_jax; gesr_jax.search; print('scipy.optimize' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_sources_have_one_blas_thread_until_the_last_search_is_done():
    def threads():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        }

    with threadpoolctl.threadpool_limits(2, "blas"):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)  # as searches in two threads may end in any order
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == before


def test_an_exact_law_that_is_larger_than_max_size_gets_a_warning(tmp_path):
    exact = parse("0.3*x0*x1**2 - 1.7*cos(x2) + 2.2*x0/x3")

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Once(Source):
        name = "once"

        def steps(self, search, memory):
            if not memory:
                memory["done"] = True
                yield Proposal([exact])

    options = {"config": gesr_jax.Config(sources=(Once(),)), "guidance": "none", "max_size": 12}
    options |= {"checkpoint": tmp_path / "search.npz"}
    for evaluations in (1000, 2000):  # the second search is resumed
        with pytest.warns(
            gesr_jax.DataWarning, match=f"{exact.size} nodes fits every row.*only 12"
        ):
            result = gesr_jax.search(X, values(exact, X.T), max_evaluations=evaluations, **options)
        assert result.best.size <= 12 and result.stop_reason == "max_evaluations"
