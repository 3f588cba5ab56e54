import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gesr_jax
from gesr_jax import GESRRegressor
from gesr_jax.kernels import cpu

pytestmark = [
    pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel"),
    pytest.mark.filterwarnings("ignore::gesr_jax.DataWarning"),
]
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.uniform(1, 3, (60, 2)), columns=["m", "v"])
ENERGY = (FRAME["m"] * FRAME["v"] ** 2 / 2).rename("E")
NOISY = ENERGY + RNG.normal(0, 0.05, 60)
RANDOM = {"check_sample_weight_equivalence_on_dense_data": "repeated rows change the random draws"}


@parametrize_with_checks(
    [GESRRegressor(max_evaluations=1000, max_size=9)], expected_failed_checks=lambda _: RANDOM
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_it_is_a_shell_over_search():
    weights = RNG.uniform(0.5, 2, 60)
    model = GESRRegressor(max_evaluations=4000, random_state=5).fit(FRAME, NOISY, weights)
    direct = gesr_jax.search(FRAME, NOISY, max_evaluations=4000, seed=5, weights=weights)
    assert model.result_.front == direct.front
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(FRAME[["v", "m"]]), direct.predict(FRAME))
    with pytest.raises(ValueError, match="- v"):
        model.predict(FRAME[["m"]])


def test_labels_that_are_not_text_and_dates():
    frame = FRAME.set_axis(["m", 20], axis=1)
    model = GESRRegressor(max_evaluations=5000).fit(frame, ENERGY)
    np.testing.assert_allclose(model.predict(frame[[20, "m"]]), ENERGY)
    with pytest.raises(ValueError, match="no column 20"):
        model.predict(FRAME.set_axis(["m", 30], axis=1))
    with pytest.raises(ValueError, match="'day' of X holds dates"):
        model.fit(pd.DataFrame({"day": pd.date_range("2026", periods=60)}), ENERGY)


def test_pipelines_and_cross_validation():
    model = GESRRegressor(max_evaluations=20_000)
    assert cross_val_score(make_pipeline(StandardScaler(), model), FRAME, ENERGY, cv=2).min() > 0.99
    grid = GridSearchCV(
        model, {"operators": [["+", "sin"], ["*"]], "max_evaluations": [3000]}, cv=2
    ).fit(FRAME, ENERGY)
    assert str(grid.best_estimator_.formula_) == "0.5*m*v**2"


@pytest.mark.parametrize("units", [None, {"m": "kg", "v": "m/s", "E": "J", "p": "kg*m/s"}])
def test_several_targets(units):
    targets = pd.DataFrame({"E": ENERGY, "p": FRAME["m"] * FRAME["v"]})
    model = GESRRegressor(max_evaluations=20_000, units=units).fit(FRAME, targets)
    laws = {result.best.target: str(result.best) for result in model.results_}
    assert laws == {"E": "0.5*m*v**2", "p": "m*v"}
    np.testing.assert_allclose(model.predict(FRAME), targets)


def test_rows_of_weight_zero_may_hold_anything():
    frame, y, weights = FRAME.copy(), ENERGY.copy(), np.ones(60)
    frame.iloc[3], y[4], weights[3:5] = np.nan, np.inf, 0
    model = GESRRegressor(max_evaluations=20_000).fit(frame, y, sample_weight=weights)
    assert str(model.formula_) == "0.5*m*v**2"


def test_warm_start_carries_on():
    model = GESRRegressor(max_evaluations=700, warm_start=True, random_state=None).fit(FRAME, NOISY)
    model = pickle.loads(pickle.dumps(model)).set_params(max_evaluations=6000).fit(FRAME, NOISY)
    assert model.result_.evaluations == 6700
    assert clone(model).fit(FRAME, NOISY).result_.evaluations == 6000
    with pytest.raises(ValueError, match="other data"):
        model.fit(FRAME, ENERGY)
    assert model.result_.evaluations == 6700


def test_the_srbench_method_gives_formulas_over_the_tables_names():
    method = runpy.run_path(Path(__file__).parents[1] / "search" / "srbench" / "regressor.py")
    est = clone(method["est"]).set_params(max_evaluations=1000, max_size=9)
    members = method["get_population"](est.fit(FRAME.to_numpy(), NOISY))
    assert len(members) > 1
    for member in members:
        function = sympy.lambdify(["m", "v"], method["model"](member, FRAME))
        np.testing.assert_allclose(member.predict(FRAME.to_numpy()), function(*FRAME.to_numpy().T))
