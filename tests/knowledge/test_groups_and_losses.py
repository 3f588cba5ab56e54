"""Several experiments, other losses and the user's own functions, against SciPy's fits."""

import json
import pickle
import signal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.special import gammaln
from scipy import optimize, special

import gesr_jax
from gesr_jax.cli import main
from gesr_jax.evolution.hardware import place
from gesr_jax.kernels import cpu
from gesr_jax.language.parsing import parse
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.rules import Knowledge
from gesr_jax.problem.options import check_options
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.grouped import GroupPolisher

pytestmark = [
    pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel"),
    pytest.mark.filterwarnings("error"),
]
RNG = np.random.default_rng(0)
X = RNG.uniform(-3, 3, (100, 2))
LAW, NOISE = 2.5 * X[:, 0] * np.sin(X[:, 1]) + 1, RNG.standard_normal(100)
WILD = np.where(np.arange(100) < 5, RNG.normal(0, 100, 100), 0)

GROUP, T = np.tile(np.arange(5), 20), RNG.uniform(0, 5, 100)
SIZES, RATES = np.array([1, 2, 3, 1.5, 4]), np.array([0.5, 1, 0.3, 2, 0.8])
RUNS = pd.DataFrame({"t": T, "run": np.array([*"abcde"])[GROUP]})
DECAY = SIZES[GROUP] * np.exp(-RATES[GROUP] * T) + 0.43 + 0.01 * NOISE


def search(X, y, **options):
    return gesr_jax.search(X, y, **{"max_evaluations": 20_000} | options)


@pytest.fixture(scope="module")
def decays():
    return search(RUNS, DECAY, groups="run")


def test_groups_share_what_they_can_and_have_scipys_constants_and_errors(decays):
    def model(t, *constants):
        return (
            np.array(constants[:5])[GROUP] * np.exp(-np.array(constants[5:10])[GROUP] * t)
            + constants[10]
        )

    values, covariance = optimize.curve_fit(model, T, DECAY, [*SIZES, *RATES, 0.43])
    best, table = decays.best, decays.best.group_table()
    assert str(best).startswith("c0*exp(-c1*t) + 0.4")
    assert list(best.constants.values()) == pytest.approx(values, rel=1e-3)
    assert list(best.standard_errors.values()) == pytest.approx(
        np.diag(covariance) ** 0.5, rel=0.01
    )
    assert list(table.index) == [*"abcde"]
    assert np.all(np.abs(table["c1"] - RATES) < 3 * table["c1_error"])


def test_a_rate_in_the_base_costs_more_though_it_differs_by_group():
    problem = check_problem(T[:, None], DECAY, groups=GROUP).with_indicators()
    polisher = GroupPolisher(Evidence(problem), check_options(), lambda: False)
    as_rate, as_base = (
        polisher.fit(polisher.group_constants.everywhere(parse(text)))
        for text in ("2.1*expneg(0.8*x0) + 0.4", "2.1*0.45**x0 + 0.4")
    )
    assert as_base.length - as_rate.length == pytest.approx(1, abs=0.01)  # as without groups


def test_a_grouped_result_predicts_exports_and_saves(decays, tmp_path):
    decays.save(tmp_path / "decays.json")
    loaded, in_group = gesr_jax.load(tmp_path / "decays.json"), GROUP == 3
    predicted = loaded.predict(RUNS)
    assert loaded.best.loss == pytest.approx(np.mean((predicted - DECAY) ** 2))
    rescored = [formula.loss for formula in loaded.rescore(RUNS, DECAY).front]
    assert rescored == pytest.approx([formula.loss for formula in loaded.front])
    np.testing.assert_array_equal(
        loaded.predict({"t": T[in_group]}, groups="d"), predicted[in_group]
    )
    exec(loaded.best.for_group("d").code("numpy"), scope := {})
    np.testing.assert_allclose(scope["formula"](T[in_group, None]), predicted[in_group])
    for one, other in zip(
        loaded.best.for_group("d").prediction_interval({"t": T[in_group]}),
        loaded.best.prediction_interval(RUNS[in_group]),
        strict=True,
    ):
        np.testing.assert_allclose(one, other)
    with pytest.raises(ValueError, match="no group 'z'"):
        loaded.predict({"t": T}, groups="z")
    with pytest.raises(ValueError, match="Pass groups="):
        loaded.predict({"t": T})


def test_exact_groups_end_the_search_in_the_estimator_too():
    y = SIZES[GROUP] * T + 2
    model = gesr_jax.GESRRegressor(max_evaluations=20_000).fit(T[:, None], y, groups=GROUP)
    assert (str(model.formula_), model.result_.stop_reason) == ("c0*x0 + 2", "exact")
    np.testing.assert_allclose(model.predict(T[:, None], groups=GROUP), y)
    assert model.set_params(group_column="run").fit(RUNS, y).score(RUNS, y) == pytest.approx(1)


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_a_robust_loss_finds_the_law_among_wild_rows(loss):
    assert str(search(X, LAW + WILD, loss=loss).best) == "2.5*x0*sin(x1) + 1"


def pinball(prediction, y):
    return jnp.maximum(0.8 * (y - prediction), 0.2 * (prediction - y))


LINE = 1.3721 * X[:, 0] + 7.281
ROUGH = LINE + 0.01 * NOISE + WILD
CASES = {
    "huber": (gesr_jax.Huber(0.01), ROUGH, lambda p, y: special.huber(0.01, p - y)),
    "absolute": ("absolute", ROUGH, lambda p, y: np.abs(p - y)),
    "relative": ("relative", LINE * (1 + 0.002 * NOISE), lambda p, y: (p / y - 1) ** 2),
    "custom": (pinball, LINE + 0.01 * NOISE, lambda p, y: np.maximum(0.8 * (y - p), 0.2 * (p - y))),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_constants_minimise_the_loss_that_is_reported(name, tmp_path):
    loss, y, of_rows = CASES[name]
    how = {"backend": "jax" if name == "custom" else "cpu", "snap": False, "max_evaluations": 1000}
    result = search(X[:, :1], y, loss=loss, weights=(weights := 1 + GROUP), **how)

    def mean(prediction):
        return np.average(of_rows(prediction, y), weights=weights)

    least = optimize.minimize(
        lambda c: mean(c[0] * X[:, 0] + c[1]), [1.37, 7.28], method="Nelder-Mead", tol=1e-12
    )
    assert list(result.best.constants.values()) == pytest.approx(least.x, rel=3e-4)
    assert [formula.loss for formula in result.front] == pytest.approx(
        [mean(formula.predict(X[:, :1])) for formula in result.front]
    )
    assert result.best.converged or name == "custom"
    result.save(path := tmp_path / "result.json")
    if name == "custom":
        with pytest.raises(ValueError, match=r"functions=\{'pinball': \.\.\.\}"):
            gesr_jax.load(path)
    again = gesr_jax.load(path, {"pinball": pinball}).rescore(X[:, :1], y, weights)
    assert again.front[-1].loss == pytest.approx(result.front[-1].loss)


def test_intervals_grow_with_the_value_under_a_relative_loss():
    t = np.linspace(1, 3, 100)[:, None]
    best = search(t, t[:, 0] ** 3 * (1 + 0.01 * NOISE), loss="relative", max_evaluations=2000).best
    low, high = best.prediction_interval([[1], [3]])
    assert (high - low) / 2 == pytest.approx(0.02 * NOISE.std() * np.array([1, 27]), rel=0.1)


def test_a_logistic_formula_gives_log_odds():
    table = RNG.uniform(-2, 2, (500, 2))
    y = RNG.random(500) < special.expit(2.7 * table.prod(axis=1))
    best = search(table, y, loss="logistic", max_evaluations=4000).best
    least = optimize.minimize_scalar(
        lambda c: np.mean(np.logaddexp(0, c * table.prod(axis=1) * (1 - 2 * y)))
    )
    assert str(best).endswith("*x0*x1")
    assert (best.constants["c0"], best.loss) == pytest.approx((least.x, least.fun), rel=1e-3)


def blend(a, b):
    return jnp.hypot(a, 2 * b)


def test_own_operators_run_in_the_kernel_and_are_asked_for_by_name(tmp_path):
    operators = ["+", "*", blend, gesr_jax.Operator("soft", lambda a: jnp.logaddexp(0, a))]
    y = 3 * np.hypot(X[:, 0], 2 * X[:, 1]) + 1
    result = search(X, y, operators=operators, guidance="mutation")
    best = result.best
    assert str(best) == "3*blend(x0, x1) + 1" and result.backend in ("cpu", "cuda")
    assert (str(best.sympy()), best.latex().count("operatorname{blend}")) == (str(best), 1)
    function, constants = pickle.loads(pickle.dumps(best)).jax()
    np.testing.assert_allclose(function(constants, X), y, rtol=1e-5)
    with pytest.raises(ValueError, match="your own operator 'blend'"):
        best.code("c")
    best.save(tmp_path / "law.json")
    with pytest.raises(ValueError, match="'blend'"):
        gesr_jax.load(tmp_path / "law.json")
    loaded = gesr_jax.load(tmp_path / "law.json", functions={"blend": blend})
    np.testing.assert_allclose(loaded.predict(X), y)


def test_a_function_that_the_kernel_cannot_run_says_so():
    gamma = gesr_jax.Operator("gamma", gammaln)
    knowledge = Knowledge(operators=check_options(operators=["+", blend, gamma]).custom)
    with pytest.warns(RuntimeWarning, match="fast path, since gamma uses the primitive 'lgamma'"):
        assert place("auto", knowledge).backend.NAME == "jax"
    assert place("jax", knowledge).backend.NAME == "jax"
    with pytest.raises(ValueError, match="backend='cpu' cannot run your own functions: gamma"):
        place("cpu", knowledge)


def test_knowledge_from_the_command_line(tmp_path, capsys, monkeypatch):
    def run(*arguments):
        assert main(list(arguments)) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    y = SIZES[GROUP] * T * 299792458
    RUNS.assign(d=y).to_csv("runs.csv", index=False)
    known = ["--units", "T=s", "D=m", "--constants", "c", "--groups", "RUN", "--loss", "Huber"]
    known += ["--constraints", "max_depth=4", "increasing=['T']", "--guess", "2*c*t"]
    outputs = ["--json", "--out", "law.json", "--report", "law.html", "--max-evaluations", "3000"]
    best = json.loads(run("fit", "runs.csv", "--target", "d", *known, *outputs))["best"]
    assert (best["formula"], best["constants"]["c0[e]"]) == ("c0*t*c", 4)
    np.testing.assert_allclose(np.array(run("predict", "law.json", "runs.csv").split(), float), y)
    assert run("export", "law.json", "--group", "b") == "2*t*c\n"


def test_ctrl_c_keeps_a_short_law_that_longer_formulas_overfit_in_each_group():
    rng = np.random.default_rng(0)
    columns, groups = rng.uniform(1, 3, (120, 2)), np.arange(120) % 12
    y = (1 + groups / 9) * np.sin(columns.prod(axis=1)) + rng.normal(0, 0.05, 120)

    def interrupt(progress):
        if progress.evaluations > 80_000:
            signal.raise_signal(signal.SIGINT)

    options = {"config": gesr_jax.Config(sources=()), "time_limit": 600}
    result = gesr_jax.search(columns, y, groups=groups, callback=interrupt, **options)
    assert result.stop_reason == "interrupted"
    assert "sin(x0*x1)" in str(result.best)
