import warnings

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp

import gesr_jax
from gesr_jax.engine.config import DynamicsConfig
from gesr_jax.kernels import cpu

needs_kernel = pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
T = np.linspace(0, 24, 500)
ROTATION = [{"x": -0.13, "y": 1.7}, {"x": -0.83}]


def solved(field, start, t=T, noise=0.01, seed=0, **how):
    how = {"rtol": 1e-10, "atol": 1e-12} | how
    clean = solve_ivp(field, (t[0], t[-1]), start, t_eval=t, **how).y.T
    return clean + noise * clean.std(0) * np.random.default_rng(seed).standard_normal(clean.shape)


def rotation(_, s):
    return -0.13 * s[0] + 1.7 * s[1], -0.83 * s[0]


def predation(_, s):
    return 1.17 * s[0] - 0.43 * s[0] * s[1], 0.13 * s[0] * s[1] - 0.47 * s[1]


# Polynomial laws need no search, which would only add its compilation.
UNSEARCHED = gesr_jax.Config(dynamics=DynamicsConfig(ruling_out=0, shooting_rounds=1, simulated=2))
# Where evolution is under test, the simulations only rank what it finds.
NO_ROUNDS = gesr_jax.Config(dynamics=DynamicsConfig(shooting_rounds=0))


def discovered(t, states, names="x y", **options):
    return gesr_jax.discover_ode(
        t, states, names=names, max_evaluations=1, config=UNSEARCHED, **options
    )


def assert_terms(equations, wanted, rel=0.03):
    for equation, terms in zip(equations, wanted, strict=True):
        found = sympy.expand(equation.sympy()).as_coefficients_dict()
        assert {str(k): float(v) for k, v in found.items()} == pytest.approx(terms, rel=rel)


@pytest.mark.filterwarnings("error::gesr_jax.DataWarning")
class TestPlainLaws:
    def test_a_conserved_quantity_adds_no_terms(self):
        system = discovered(T, solved(predation, [10, 5], noise=0.02))
        assert_terms(system.equations, [{"x": 1.17, "x*y": -0.43}, {"x*y": 0.13, "y": -0.47}])
        assert (system.stop_reason, system.warnings) == ("explained", ())
        clean = solved(predation, [10, 5], noise=0)
        assert list(system.noise.values()) == pytest.approx(0.02 * clean.std(0), rel=0.15)

    def test_an_integrators_own_errors_are_not_taken_for_terms(self):
        with pytest.warns(gesr_jax.DataWarning, match="A pattern is left"):  # as indeed it is
            system = discovered(T, solved(predation, [10, 5], noise=0, rtol=1e-4, atol=1e-6))
        assert_terms(system.equations, [{"x": 1.17, "x*y": -0.43}, {"x*y": 0.13, "y": -0.47}])

    def test_standard_errors_match_the_scatter_between_seeds(self):
        t, scores = np.linspace(0, 6, 120), []
        for seed in range(12):
            X = solved(lambda _, x: -0.737 * x, [3], t, 0.03, seed)
            decay = discovered(t, X[:, 0], "x", snap=False)["x"]
            scores.append((decay.constants["c0"] + 0.737) / decay.standard_errors["c0"])
        assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.7

    def test_several_trajectories_with_uneven_steps(self):
        times = [np.sort(np.random.default_rng(seed).uniform(0, 8, 150)) for seed in range(3)]
        runs = [solved(rotation, [1 + k, -k], t, seed=k) for k, t in enumerate(times)]
        assert_terms((listed := discovered(times, runs)).equations, ROTATION)
        table = pd.DataFrame(np.vstack(runs), columns=["x", "y"])
        table = table.assign(t=np.concatenate(times), run=np.repeat(list("abc"), 150))
        assert str(discovered("t", table, None, trajectory="run")) == str(listed)
        with pytest.warns(gesr_jax.DataWarning, match="taken as 3 trajectories"):
            assert str(discovered("t", table.drop(columns="run"), None)) == str(listed)

    def test_shuffled_rows_repeats_gaps_and_nan(self):
        X, rng = solved(rotation, [2, 0]), np.random.default_rng(0)
        X[[7, 90, 120], [0, 1, 0]] = np.nan, np.nan, 8
        rows = rng.permutation(np.r_[0:200, 300:500, 50:60])
        with pytest.warns(gesr_jax.DataWarning) as caught:
            assert_terms(discovered(T[rows], X[rows]).equations, ROTATION)
        assert [str(warning.message) for warning in caught] == [
            "Left out 2 value(s) with NaN or infinity in 'x', 'y'.",
            "Samples of one time were averaged; 10 repeated an earlier time.",
            "Left out 1 sample(s) far from both of their neighbours.",
        ]

    def test_second_order_from_positions_with_a_control(self):
        def driven(t, s):
            return s[1], -2.3 * s[0] - 0.37 * s[1] - 0.61 * s[0] ** 3 + 1.9 * np.sin(t * t / 20)

        X = solved(driven, [1.5, 0])
        system = discovered(T, X[:, 0], "x", order=2, controls={"u": np.sin(T * T / 20)})
        wanted = [{"x_dot": 1}, {"x": -2.3, "x_dot": -0.37, "x**3": -0.61, "u": 1.9}]
        assert_terms(system.equations, wanted, rel=0.05)
        path = system.simulate([1.5, 0], T, {"u": lambda t: np.sin(t * t / 20)})
        np.testing.assert_allclose(path, solved(driven, [1.5, 0], noise=0), atol=0.1)
        assert r"\ddot{x} &=" in system.latex() and r"\dot{x}" in system.latex()

    @pytest.mark.parametrize("held", [2.3, 0.2])
    def test_a_control_that_jumps_between_samples(self, held):
        def level(t):
            return np.floor((t + 0.01) / held) % 3

        X = solved(lambda t, x: 1.3 * level(t) - 2.9 * x, [1], noise=0.002, max_step=0.02)
        system = discovered(T, X, "x", controls={"u": level(T)})
        assert_terms(system.equations, [{"x": -2.9, "u": 1.3}], rel=0.02)

    def test_a_forcing_in_time_leaves_no_false_pattern(self):
        X = solved(lambda t, x: np.sin(2 * t) - 0.77 * x, [2], T[:240], noise=0.02)
        system = discovered(T[:240], X, "x", controls={"t": T[:240]})
        np.testing.assert_allclose(system.simulate([2], T[:240]), X, atol=0.06)

    def test_a_damped_spring_leaves_no_false_pattern(self):
        X = solved(lambda _, s: (s[1], -2.1 * s[0] - 0.31 * s[1]), [2, 0], T[:240], noise=0.02)
        system = discovered(T[:240], X[:, 0], "x", order=2, known={"x_dot": "-2.1 * x"})
        assert_terms([system["x_dot"]], [{"x": -2.1, "x_dot": -0.31}])

    def test_measured_derivatives_need_no_smooth_trajectory(self):
        X = np.random.default_rng(0).uniform(1, 5, (200, 2))
        system = discovered(T[:200], X, derivatives=np.column_stack(rotation(0, X.T)))
        assert_terms(system.equations, ROTATION, rel=1e-4)

    def test_known_terms_stay_as_written(self):
        X = solved(lambda _, s: (s[1], -3.1 * np.arctan(s[0]) - 0.27 * s[1]), [3, 0])
        system = discovered(T, X, known={"y": "-3.1 * atan(x)", "x": "y"})
        assert_terms(system.equations, [{"y": 1}, {"atan(x)": -3.1, "y": -0.27}])
        assert list(system["y"].constants.values()) == pytest.approx([-0.27], rel=0.03)
        assert system["x"].constants == {}

    def test_a_forcing_is_found_through_a_noisy_clock(self):
        t = np.linspace(0, 100, 1500)
        X = solved(lambda _, s: (1.3 * np.cos(s[1]) - 0.7 * s[0], 1.37), [1, 0], t, 0.02)
        assert_terms(discovered(t, X).equations, [{"cos(y)": 1.3, "x": -0.7}, {"1": 1.37}], 0.1)

    def test_units_and_a_template_are_passed_on(self):
        X = solved(rotation, [2, 0])
        units = gesr_jax.Units({"t": "s", "x": "m", "y": "kg"}, fitted_constants_have_units=True)
        system = discovered(T, X, units=units, template={"x": "f(x) + b * y"})
        assert_terms(system.equations, ROTATION)
        assert float(system["x"].parts["b"]) == pytest.approx(1.7, rel=0.01)

    def test_a_long_fine_record_is_thinned(self):
        t = np.linspace(0, 24, 60_000)
        X = solved(rotation, [2, 0], t, noise=0.1)
        assert_terms(discovered(t, X, time_limit=3).equations, ROTATION, rel=0.01)


@needs_kernel
def test_the_search_finds_what_no_sum_of_plain_terms_can():
    t = np.linspace(0, 5, 200)
    runs = [solved(lambda _, x: 1.3 * x * np.log(4.7 / x), [x], t, 0.002) for x in (0.1, 1, 15)]
    system = gesr_jax.discover_ode(
        t, runs, max_evaluations=100_000, guidance="none", config=NO_ROUNDS
    )
    x = np.linspace(0.1, 40, 50)
    np.testing.assert_allclose(system[0].predict(x), 1.3 * x * np.log(4.7 / x), 0.01, 0.01)
    assert 0 < system.evaluations <= 100_000


def feedback(_, s):
    return 1.9 / (1 + s[1] ** 4) - 0.6 * s[0], 0.8 * s[0] * np.sqrt(s[1]) - 0.7 * s[1]


BRIEF = np.linspace(0, 8, 120)
RUNS = [solved(feedback, start, BRIEF, 0.001) for start in ([0.1, 0.1], [4, 0.2], [0.3, 3])]
WITHOUT_LIBRARY = NO_ROUNDS.without("term library")


@needs_kernel
def test_two_equations_share_one_budget_and_are_both_found():
    seen = []
    system = gesr_jax.discover_ode(
        BRIEF,
        RUNS,
        max_evaluations=150_000,
        guidance="none",
        callback=seen.append,
        config=NO_ROUNDS,
    )
    states = np.random.default_rng(0).uniform(0.2, 3, (2, 50))
    np.testing.assert_allclose(system.predict(states.T).T, feedback(0, states), atol=0.03)
    assert seen[-1].evaluations < system.evaluations <= 150_000


@needs_kernel
def test_a_search_for_equations_is_called_off_and_resumed(tmp_path):
    how = {"max_evaluations": 12_000, "guidance": "none", "config": WITHOUT_LIBRARY}
    with warnings.catch_warnings(action="ignore"):
        whole, seen = gesr_jax.discover_ode(BRIEF, RUNS[1], **how), []
        how["checkpoint"] = tmp_path / "state.npz"
        cut = gesr_jax.discover_ode(BRIEF, RUNS[1], callback=lambda now: now.generations > 5, **how)
        resumed = gesr_jax.discover_ode(BRIEF, RUNS[1], callback=seen.append, **how)
    assert (cut.stop_reason, resumed.stop_reason) == ("callback", "max_evaluations")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["state-0.npz", "state-1.npz"]
    assert seen[0].generations > 5
    assert (resumed.equations, resumed.evaluations) == (whole.equations, 12_000)


@needs_kernel
def test_a_missing_state_is_reported():
    X = solved(predation, [10, 5])
    with warnings.catch_warnings(action="ignore"):
        system = discovered(T, X[:, 0], "x")
    assert any("dx/dt" in message and "may be missing" in message for message in system.warnings)


X = solved(rotation, [2, 0])


@pytest.mark.parametrize(
    ("t", "states", "options", "message"),
    [
        (T[:5], X[:5], {}, "Too few samples"),
        (T * 0, X, {}, "Too few samples"),
        (T, X * np.nan, {}, "NaN or infinity in 'x', 'y'"),
        (T[:-1], X, {}, "states has 500 rows but t has 499"),
        (T, X.T, {}, "not transposed"),
        (np.repeat(T, 2), np.stack([X, -X], 1).reshape(-1, 2), {}, "several trajectories"),
        ([T, T], [X, X[:, :1]], {}, "Trajectory 1"),
        (T, X, {"order": 3}, "order must be"),
        (T, X, {"known": {"z": "x"}}, "'z', which is no state"),
        (T, X, {"known": {"x": "k * y"}}, "give a template"),
        (T, X, {"derivatives": {"z": T}}, "'z' is no state"),
        (T, X, {"derivatives": pd.DataFrame(X, columns=["dy", "dx"])}, "is no state"),
        (T, list(X.T), {}, "states or trajectories"),
        (T, X, {"backend": "gpu"}, "backend"),
        (T, X, {"controls": {"x": T}}, "2 columns named 'x'"),
        (T, X, {"units": {"x": "m", "y": "m"}}, "units lacks 't'"),
        (T, X, {"sed": 1}, "Did you mean 'seed'"),
        (T, X, {"groups": T}, "trajectory"),
        (T, X, {"varying": True}, "from 2 to 40 trajectories"),
        (T, X, {"sigma": 0.1, "weights": T}, "not both"),
        (T, X, {"sigma": {"x": 0.1}}, "sigma must name the measured states"),
        (T, X, {"sigma": 0}, "must be positive"),
        (T, X, {"noise": "counts"}, "never negative"),
        (T, X, {"noise": "proportinal"}, "Did you mean 'proportional'"),
        (T, X, {"time_unit": "day"}, "Did you mean 'days'"),
        (["31/01/2024"] * 500, X, {}, "Write dates as"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(t, states, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        discovered(t, states, **options)


def test_an_equation_may_hold_a_threshold():
    t = np.linspace(0, 6, 120)
    s = np.where(t < 2, t, 3 * t - 4) + np.random.default_rng(0).normal(0, 0.01, 120)
    options = {"operators": ["+", "-", "*", "step"], "guesses": {"s": ["1 + 2*step(s - 2.1)"]}}
    system = gesr_jax.discover_ode(t, {"s": s}, max_evaluations=1, **options)
    assert system[0].predict({"s": [1.0, 9.0]}) == pytest.approx([1, 3], rel=0.02)
