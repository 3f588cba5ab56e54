import datetime
import json

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit, least_squares

import gesr_jax
from gesr_jax.cli import main
from gesr_jax.dynamics import plots

pytestmark = pytest.mark.filterwarnings("error::gesr_jax.DataWarning", "error::RuntimeWarning")
PREDATION, TRUTH = {"x": "a*x - b*x*y", "y": "c*x*y - d*y"}, [1.1, 0.4, 0.1, 0.4, 10, 5]
T = np.sort(np.random.default_rng(1).uniform(0, 16, 20))
DAYS, DECAY = np.arange(8.0), {"x": "-k*x"}


def predation(a, b, c, d, *start):
    def field(_, s):
        return a * s[0] - b * s[0] * s[1], c * s[0] * s[1] - d * s[1]

    return solve_ivp(field, T[[0, -1]], start, "DOP853", T, rtol=1e-9, atol=1e-11).y.T


def noisy(clean, size, seed=0):
    return clean + size * np.random.default_rng(seed).standard_normal(np.shape(clean))


X, FALLING = noisy(predation(*TRUTH), [[0.2, 0.1]]), noisy(5 * np.exp(-0.4 * DAYS), 0.05)


def test_constants_starts_and_errors_are_those_of_scipys_single_shooting():
    gappy = X.copy()
    gappy[[0, 3, 4, 11], [1, 0, 0, 1]] = np.nan
    with pytest.warns(gesr_jax.DataWarning, match="4 value"):
        system = gesr_jax.fit_ode(PREDATION, T, gappy, sigma={"x": 0.2, "y": 0.1})
    seen = np.isfinite(gappy)
    oracle = least_squares(lambda p: ((predation(*p) - gappy) / [[0.2, 0.1]])[seen], TRUTH)
    errors, (start,) = np.sqrt(np.diag(np.linalg.inv(oracle.jac.T @ oracle.jac))), system.starts
    np.testing.assert_allclose([*system.constants.values(), *start.state], oracle.x, 2e-4)
    found = [*system.standard_errors.values(), *start.standard_errors]
    np.testing.assert_allclose(found, errors, 5e-3)
    assert system["x"].reduced_chi_square == pytest.approx(2 * oracle.cost / (seen.sum() - 6), 1e-2)
    np.testing.assert_allclose(system.simulate(None, T), predation(*oracle.x), 2e-3)


def test_a_state_that_is_never_measured():
    start, swapped = {"a": 1, "b": 0.5, "c": 0.2, "d": 0.5}, dict(reversed(PREDATION.items()))
    system = gesr_jax.fit_ode(swapped, T, {"x": X[:, 0]}, start, fixed={"y": 5}, noise="constant")
    oracle = least_squares(lambda p: predation(*p, 5)[:, 0] - X[:, 0], TRUTH[:5])
    np.testing.assert_allclose([system.constants[n] for n in "abcd"], oracle.x[:4], 1e-3)
    assert system.states == ("y", "x") and system.starts[0].standard_errors[0] == 0
    assert "dy/dt = 0.092*x*y - 0.362*y\n" in system.summary()
    np.testing.assert_allclose(system.simulate(None, T)[:, ::-1], predation(*oracle.x, 5), 5e-3)
    # Without that first value, only the product of b and y shows.
    with pytest.warns(RuntimeWarning, match="b, the start of y"):
        free = gesr_jax.fit_ode(PREDATION, T, X[:, 0], start, noise="constant")
    assert free.standard_errors["b"] == free.starts[0].standard_errors[1] == np.inf
    assert free.standard_errors["a"] == pytest.approx(system.standard_errors["a"], 1e-2)


@pytest.mark.parametrize("size", [1e-3, 0])
def test_a_precise_state_does_not_narrow_the_errors_of_a_noisy_one(size):
    t = np.linspace(0, 8, 20)
    states = {"x": noisy(5 * np.exp(-0.4 * t), 0.2), "y": noisy(3 * np.exp(-0.2 * t), size, 1)}
    system = gesr_jax.fit_ode({"x": "-k*x", "y": "-m*y"}, t, states, noise="constant")
    for name, state in zip("km", states.values(), strict=True):
        covariance = curve_fit(lambda t, x, k: x * np.exp(-k * t), t, state, (4, 0.3))[1]
        assert system.standard_errors[name] == pytest.approx(covariance[1, 1] ** 0.5, 0.1, 1e-6)


def test_the_plotted_band_of_one_of_several_trajectories_has_the_error_of_its_start():
    system = gesr_jax.fit_ode(DECAY, DAYS, [{"x": FALLING}, {"x": 2 * FALLING}], sigma=0.05)
    low, high = plots.paths(system, DAYS, 2 * FALLING, None, None, 0.95).band
    half = 1.96 * system.starts[1].standard_errors[0]
    assert (high - low)[0, 0] / 2 == pytest.approx(half, 0.1)


def test_dates_as_a_control_and_values_that_do_not_reach_back_to_the_start():
    dates, x = np.datetime64("2024-03-28") + np.arange(8).astype("m8[D]"), 2 + 0.15 * DAYS**2
    system = gesr_jax.fit_ode({"x": "a*u"}, dates, x, controls={"u": dates})
    assert system.constants == pytest.approx({"a": 0.3})
    assert system.simulate(None, dates[4:])[:, 0] == pytest.approx(x[4:])
    with pytest.raises(ValueError, match="begin at t = 4"):
        system.simulate(None, dates[4:], {"u": DAYS[4:]})


def test_the_band_is_that_of_the_delta_method():
    system, t = gesr_jax.fit_ode(DECAY, DAYS, FALLING, sigma=0.05), np.array([0.5, 3, 9])
    (x, k), covariance = curve_fit(
        lambda t, x, k: x * np.exp(-k * t), DAYS, FALLING, (5, 0.4), np.full(8, 0.05), True
    )
    slopes = np.array([np.exp(-k * t), -x * t * np.exp(-k * t)])
    half = 1.96 * np.sqrt(np.einsum("it,ij,jt->t", slopes, covariance, slopes))
    path, low, high = system.simulate(None, t, level=0.95)
    np.testing.assert_allclose(path[:, 0], x * np.exp(-k * t), 1e-4)
    np.testing.assert_allclose((high - low)[:, 0] / 2, half, 0.1)
    _, low, high = system.simulate([5], [0, 3], level=0.95)  # a given start is exact
    half = 1.96 * 15 * np.exp(-3 * k) * covariance[1, 1] ** 0.5
    np.testing.assert_allclose((high - low)[:, 0] / 2, [0, half], 0.1)


def test_constants_by_trajectory_match_separate_fits(tmp_path):
    rates = {"slow": 0.2, "fast": 0.6}
    runs = {
        name: noisy(5 * np.exp(-k * DAYS), 0.05, len(name) + int(10 * k))
        for name, k in rates.items()
    }
    table = {"t": np.tile(DAYS, 2), "x": np.concatenate([*runs.values()])}
    labels = np.repeat([*rates], 8)
    system = gesr_jax.fit_ode(DECAY, "t", table, trajectory=labels, varying=["k"], noise="constant")
    for name, run in runs.items():
        (x, k), _ = curve_fit(lambda t, x, k: x * np.exp(-k * t), DAYS, run, (5, 0.4))
        assert system.constants[f"k[{name}]"] == pytest.approx(k, 1e-4)
        path = system.for_trajectory(name).simulate(None, DAYS)
        np.testing.assert_allclose(path[:, 0], x * np.exp(-k * DAYS), 1e-3)
    with pytest.raises(ValueError, match="for_trajectory"):
        system.simulate([1], DAYS)
    system.save(tmp_path / "system.json")
    again = gesr_jax.load(tmp_path / "system.json")
    assert again == system and again.summary() == system.summary()


def test_the_kind_of_noise_is_chosen_or_given():
    t = np.linspace(0, 12, 40)
    shares = 5 * np.exp(-0.4 * t) * noisy(np.ones(40), 0.05)
    model = gesr_jax.fit_ode(DECAY, t, shares, {"k": 1}).noise_models["x"]
    assert (model.kind, model.size) == ("proportional", pytest.approx(0.05, rel=0.3))
    spoilt = noisy(5 * np.exp(-0.4 * t), 0.02) + 2 * np.isin(np.arange(40), [4, 17])
    robust = gesr_jax.fit_ode(DECAY, t, spoilt, {"k": 1}, noise="heavy-tailed")
    assert robust.constants["k"] == pytest.approx(0.4, abs=0.005)


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2024-03-28", periods=8, freq="7D", tz="UTC"),
        [datetime.date(2024, 3, 28) + datetime.timedelta(weeks=week) for week in range(8)],
        [str(day) for day in np.datetime64("2024-03-28") + np.arange(8).astype("m8[W]")],
    ],
    ids=["zoned", "dates", "text"],
)
def test_dates_serve_as_times(dates):
    system = gesr_jax.fit_ode(DECAY, dates, 5 * np.exp(-0.4 * DAYS), {"k": 1}, time_unit="weeks")
    assert system.constants["k"] == pytest.approx(0.4) and system.time_origin[:10] == "2024-03-28"
    assert system.simulate(None, ["2024-06-06"])[0, 0] == pytest.approx(5 * np.exp(-4))


def test_time_a_bound_and_a_wrong_form():
    t = np.linspace(0, 3, 30)
    bell = 2 * np.exp(-0.35 * t**2)
    assert gesr_jax.fit_ode({"x": "-k*t*x"}, t, bell, {"k": 1}).constants == pytest.approx(
        {"k": 0.7}
    )
    with pytest.warns(gesr_jax.DataWarning, match="A pattern is left in the errors of dx/dt"):
        bounded = gesr_jax.fit_ode(DECAY, t, bell, {"k": 0.1}, bounds={"k": (0, 0.3)})
    assert bounded.constants["k"] == pytest.approx(0.3, 1e-3)


@pytest.mark.parametrize(
    ("equations", "states", "options", "message"),
    [
        ("-k*x", FALLING, {}, "equations must be a dict"),
        ({"x": "-k*x +"}, FALLING, {}, "-k\\*x \\+"),
        ({"x": "__import__('os')"}, FALLING, {}, "__import__"),
        ({"x": "-k*z"}, FALLING, {"start": {"k": 1}}, "'z'"),
        (DECAY, FALLING, {"fixed": {"K": 1}}, "not in the formula"),
        (DECAY, FALLING, {"start": {"k": 1, "x": 5}}, "measured state 'x'"),
        (DECAY, FALLING, {"varying": ["k"]}, "several trajectories"),
        ({"dx/dt": "-k*x"}, FALLING, {}, "'x', not 'dx/dt'"),
        ({"x": "u - k*x"}, {"x": FALLING, "u": DAYS}, {}, "'u' is a column"),
        (DECAY, {"X": FALLING}, {}, "Did you mean 'X'"),
        (DECAY, np.ones((8, 2)), {}, "2 columns, for 1 equation"),
        (DECAY, FALLING * np.nan, {}, "no finite value"),
        ({"x": "y", "y": "-k*x"}, FALLING, {"fixed": {"y": "no"}}, "fixed\\['y'\\]"),
        ({"x": "a + b*x + c*x**2 + d*x**3 + f*x**4 + g*x**5 + h*x**6"}, FALLING, {}, "Too few"),
        ({"x": "k*log(-x)"}, FALLING, {"start": {"k": 1}}, "could not be simulated"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(equations, states, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gesr_jax.fit_ode(equations, DAYS, states, **options)


@pytest.mark.filterwarnings("default")
def test_the_command_fits_equations_to_a_dated_table(tmp_path, capsys):
    rows = [f"2024-03-{10 + day},{x:.6f},0.05" for day, x in enumerate(FALLING)]
    (table := tmp_path / "decay.csv").write_text("\n".join(["Date,x,error", *rows]))
    flags = ["ode", str(table), "--equation", "x=-k*x", "--sigma", "error", "--start", "k=1"]
    assert main([*flags, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    (x, k), _ = curve_fit(lambda t, x, k: x * np.exp(-k * t), DAYS, FALLING, (5, 0.4))
    assert report["equations"][0]["constants"] == pytest.approx({"k": k}, 1e-4)
    assert report["starts"][0]["state"] == pytest.approx({"x": x}, 1e-4)
    assert report["time_unit"] == "days"
    assert main([*flags[:3], "x=error - k*x"]) == 2
    assert "--controls error" in capsys.readouterr().err
    assert main([*flags, "--seed", "1"]) == 2
    assert "--seed does not go with --equation" in capsys.readouterr().err
