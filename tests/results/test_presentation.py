"""What a reader is shown: rounded formulas are run as Python, and held to the fit itself."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import gesr_jax
from gesr_jax.cli import output
from gesr_jax.language.parsing import parse
from gesr_jax.language.printing import to_text, with_printed_signs
from gesr_jax.results import rounding

SAMPLES = Path(__file__).parents[1] / "samples" / "0.3.0"
YEAR = np.arange(2000.0, 2024)
NOISE = np.random.default_rng(0).normal(size=len(YEAR))
TABLE = {"year": YEAR}
LAWS = {
    "a + b*year": {"a": -500, "b": 0.3},
    "year*(a*year + b) + c": {"a": 0.1, "b": -401, "c": 402010},
    "a*exp(b*year)": {"a": 21 * np.exp(-0.18 * 2012), "b": 0.18},
    "k/(1 + a*exp(-r*year))": {"k": 90, "a": np.exp(0.3 * 2012), "r": 0.3},
    "a - b*year + c*sin(w*year + p)": {"a": 3, "b": 0.2, "c": 6, "w": 0.9, "p": 1},
    "a*exp(-((year - m)/s)**2)": {"a": 3e9, "m": 2011.3, "s": 4.1},
    "a*log(year) + b": {"a": 3000, "b": -22800},  # no other form helps, so it needs more digits
}


def value(text, **names):
    return eval(text, {"exp": np.exp, "sin": np.sin, "log": np.log, "year": YEAR} | names)


def fitted(text, start, y=None):
    y = value(text, **start) + NOISE if y is None else y
    return gesr_jax.fit(text, TABLE, y, start, sigma=1)


@pytest.mark.parametrize("text", LAWS)
def test_the_rounded_formula_stays_well_inside_the_band_of_the_fit(text):
    formula = fitted(text, LAWS[text])
    summary, exact = formula.summary(), formula.predict(TABLE)
    listed = {
        name: float(digits + (exponent or ""))
        for name, digits, exponent in re.findall(
            r"(?m)^  (\w) = \(?(\S+) ± [\d.]+\)?(e\S+)?", summary
        )
    }
    deviation = (formula.prediction_interval(TABLE, sigma=0)[1] - exact) / 1.96
    for rounded in (value(summary.splitlines()[0]), value(text, **listed)):
        assert np.all(np.abs(rounded - exact) <= 0.25 * deviation)
    np.testing.assert_allclose(value(str(formula)), exact, rtol=1e-12)


def test_a_recentred_line_has_the_errors_of_one_fitted_about_its_centre():
    y = 0.3 * YEAR - 500 + NOISE
    line, formula = stats.linregress(YEAR - 2010, y), gesr_jax.fit("a + b*year", TABLE, y)
    level = f"{line.intercept:.2f} ± {line.intercept_stderr:.2f}"
    assert f"({level}) + ({line.slope:.3f} ± {line.stderr:.3f})*(year - 2010)" in formula.summary()
    assert formula.latex().startswith(f"{line.intercept:.2f} + ")
    assert level.replace("±", r"\pm") in formula.latex("errors")
    assert repr(formula.constants["b"]) in formula.latex("all")


@pytest.mark.parametrize(
    ("number", "error", "text"),
    [
        (213.27349, 14.2, "213 ± 14"),
        (-0.17996, 0.00996, "-0.180 ± 0.010"),
        (767753.0, 621.0, "767750 ± 620"),
        (6.67430e-11, 1.5e-15, "(6.67430 ± 0.00015)e-11"),
        (1.23456e300, 2e298, "(1.235 ± 0.020)e300"),
        (2.5, np.inf, "2.5"),
    ],
)
def test_a_number_is_rounded_to_the_second_digit_of_its_error(number, error, text):
    assert str(rounding.with_error(number, error)) == text


def test_an_exact_formula_keeps_its_digits():
    formula = gesr_jax.fit("a*year", TABLE, 1.23456789012 * YEAR)
    assert (formula.summary().splitlines()[0], formula.latex()) == (
        str(formula),
        formula.latex("all"),
    )


def test_signs_move_to_where_they_are_printed():
    tree = parse("x0 - -3.5 + -2.5*x1/x0")
    turned = with_printed_signs(tree)
    assert (to_text(turned), [n.value for n in turned.walk() if n.is_number]) == (
        "x0 + 3.5 - 2.5*x1/x0",
        [3.5, 2.5],
    )


def test_steps_and_bends_print_in_pieces():
    y = np.where(YEAR > 2010, 850, 1098) + 60 * NOISE
    jump = gesr_jax.fit("a + b*step(year - 2010.5)", TABLE, y)
    before, after = y[:11].mean(), y[11:].mean()
    assert f"{before:.0f} for year <= 2010.5, {after:.0f} above" in jump.summary()
    assert rf"{after:.0f} & \text{{for }} \mathit{{year}} > 2010.5 \end{{cases}}" in jump.latex()

    y = YEAR - 3 * np.maximum(YEAR - 2007.4, 0) + 9 * (YEAR < 2015.5) + NOISE
    text = "a + b*year - c*relu(year - t) + d*step(2015.5 - year)"
    bent = fitted(text, {"a": 0, "b": 1, "c": 3, "t": 2007.4, "d": 9}, y)
    shape = r"pieces: (.*) for (.*), (.*) for .* < (year .*), (.*) from there on"
    first, below, second, between, third = map(value, re.search(shape, bent.summary()).groups())
    pieced = np.select([below, between], [first, second], third)
    np.testing.assert_allclose(pieced, bent.predict(TABLE), atol=0.1)


@pytest.fixture(scope="module")
def result():
    y = 0.3 * YEAR - 500 + NOISE
    line, curve = (gesr_jax.fit(text, TABLE, y) for text in ("a + b*year", "a*log(year) + b"))
    line = dataclasses.replace(line, probability=0.6, diagnostics=("Something is amiss.",))
    both = (line, dataclasses.replace(curve, probability=0.4))
    return gesr_jax.Result(line, both, 1, "time_limit", "cpu", 1, 0, candidates=both), y


def test_a_result_leads_with_the_answer_and_a_verdict(result):
    close = result[0]
    answer, verdict, *rest = str(close).splitlines()
    assert answer == "y = " + close.best.summary().splitlines()[0]
    assert "cannot tell apart (probability 60%)" in verdict
    assert "Something is amiss." in rest and re.search(r"40% .*log\(year\)", rest[-1])
    clear = dataclasses.replace(close, best=dataclasses.replace(close.best, probability=0.97))
    assert "clearly the best" in str(clear) and "log(" not in str(clear)
    assert "It is exact" in str(dataclasses.replace(close, stop_reason="exact"))


def test_json_holds_the_candidates_and_the_diagnostics(result, capsys):
    output.show(result[0], as_json=True)
    shown = json.loads(capsys.readouterr().out)
    assert [candidate["probability"] for candidate in shown["candidates"]] == [0.6, 0.4]
    assert (shown["diagnostics"], shown["noise_model"]["kind"]) == (
        ["Something is amiss."],
        "constant",
    )


def test_a_plot_has_error_bars_a_band_and_the_other_candidates_beyond_the_data(result):
    found, y = result
    ax = found.plot_fit(TABLE, y, Figure().subplots(), sigma=2, x_sigma={"year": 0.5})
    across, upright = (np.ptp(bars.get_segments()[0], axis=0) for bars in ax.containers[0][2])
    assert (across.tolist(), upright.tolist()) == ([1, 0], [0, pytest.approx(4)])
    grid, other = ax.lines[1].get_data()
    assert grid[0] < 2000 and grid[-1] > 2023
    np.testing.assert_allclose(other, value(str(found.candidates[1]), year=grid))

    band = found.best.plot_fit(TABLE, y, Figure().subplots()).collections[-1].get_paths()[0]
    line = stats.linregress(YEAR - 2023, y)
    top = line.intercept + stats.t.ppf(0.975, len(y) - 2) * line.intercept_stderr
    assert band.vertices[:, 1].max() == pytest.approx(top)


def test_a_slice_has_a_curve_for_each_level_on_the_scale_of_probability():
    rng = np.random.default_rng(1)
    X = {"dose": rng.normal(size=201), "age": rng.normal(size=201)}
    X["arm"] = rng.choice(["drug", "placebo"], 201)
    y = np.where(rng.logistic(size=201) < X["dose"] + (X["arm"] == "drug"), "yes", "no")
    formula = gesr_jax.fit("a*dose + b*age + c*`arm=placebo`", X, y, loss="logistic")
    ax = formula.plot_fit(X, y, Figure().subplots(), along="dose")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["arm=placebo", "arm=drug"]
    a, b, c = formula.constants.values()
    for line, shift in zip(ax.lines, (c, 0), strict=True):
        grid, curve = line.get_data()
        np.testing.assert_allclose(curve, special.expit(a * grid + b * np.median(X["age"]) + shift))
    assert "log-odds of y (yes)" in formula.summary()


def test_a_result_of_an_earlier_release_prints_and_has_a_curve_for_each_group():
    old = gesr_jax.load(SAMPLES / "groups.json")
    assert "c0[right] = 1.99922 ± 0.00090" in str(old) and "probability" not in str(old)
    X, groups = {"a": np.arange(1.0, 7), "b": np.ones(6)}, ["left", "right"] * 3
    ax = old.plot_fit(X, X["a"], Figure().subplots(), groups=groups, along="a")
    assert [line.get_ydata()[-1] for line in ax.lines] == pytest.approx([6, 12], rel=1e-3)


@pytest.mark.parametrize("rows", [2, 30])
@pytest.mark.parametrize("sigma", [None, 0.1])
@pytest.mark.filterwarnings("ignore")
def test_an_exact_fit_keeps_its_digits_whatever_its_errors(rows, sigma):
    x = np.linspace(1, 5, rows)
    fitted = gesr_jax.fit("a*x + b", {"x": x}, 1.23456789 * x + 9.87654321, sigma=sigma)
    assert fitted.summary().splitlines()[0] == str(fitted)
