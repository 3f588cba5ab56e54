"""Runs the code of the worked examples, and checks each page's claims against the planted law."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.optimize import curve_fit

import gesr_jax
from gesr_jax.kernels import cpu

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the variables that a page's code leaves."""
    if cpu.why_missing():
        pytest.skip("too slow without the kernel")
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)

    def run(name):
        text, scope = (DOCS / "examples" / f"{name}.md").read_text("utf-8"), {}
        exec("".join(re.findall(r"(?s)```python\n(.*?)```", text)), scope)
        assert (tmp_path / f"{name}.png").exists()
        return scope

    yield run
    plt.close("all")


def assert_within_three_errors(formula, truth):
    for name, value in truth.items():
        assert abs(formula.constants[name] - value) < 3 * formula.standard_errors[name], name


def test_the_calibration_curve_reads_off_an_unknown(run):
    page = run("calibration")
    assert page["line"].r2 > 0.97 and "residuals" in page["line"].diagnostics[0]
    assert not page["result"].diagnostics
    truth = -np.log(1 - (0.8 - 0.02) / 1.8) / 0.06
    assert truth - 0.5 < page["least"] < truth < page["most"] < truth + 0.5
    with pytest.warns(gesr_jax.DataWarning):
        low, high = page["result"].prediction_interval({"conc": [10, 35]}, sigma=0)
    assert (high - low)[1] > 5 * (high - low)[0]


def test_the_enzymes_share_a_maximum_rate(run):
    page = run("enzymes")
    best, law = page["result"].best, page["law"]
    assert_within_three_errors(
        law, {"Vmax": 118} | {f"K[{e}]": K for e, K in page["true_K"].items()}
    )
    assert len(best.constants) == 4
    np.testing.assert_allclose(best.predict(page["X"]), law.predict(page["X"]), rtol=1e-3)


def test_the_peaks_are_two_gaussians(run):
    def peaks(x, b, h1, m1, w1, h2, m2, w2):
        return b + h1 * np.exp(-(((x - m1) / w1) ** 2)) + h2 * np.exp(-(((x - m2) / w2) ** 2))

    page, wide = run("peaks"), np.linspace(300, 600, 601)
    constants = curve_fit(peaks, page["nm"], page["y"]["signal"], [0.2, 1.3, 437, 6, 0.7, 458, 9])[
        0
    ]
    np.testing.assert_allclose(page["result"].predict(wide), peaks(wide, *constants), atol=0.005)
    gaussian = page["compared"][page["gaussian"]]
    assert gaussian.probability > 0.999
    centres = sorted(gaussian.constants[name] for name in ("m1", "m2"))
    np.testing.assert_allclose(centres, [437, 458], atol=0.5)


def test_the_season_is_forecast(run):
    with pytest.warns(gesr_jax.DataWarning, match="outside the data"):
        page = run("season")
    t = page["t"]
    truth = 14 + 0.6 * t + 2.5 * np.sin(2 * np.pi * t + 0.8)
    np.testing.assert_allclose(page["result"].predict(t), truth, atol=0.4)
    assert page["inside"].sum() >= 21
    assert_within_three_errors(page["yearly"], {"trend": 0.6})


def test_the_response_depends_on_the_dose_alone(run):
    page = run("yes-no")
    best, law = page["result"].best, page["law"]
    assert best.variables == ("dose",)
    np.testing.assert_allclose(best.predict(page["X"]), law.predict(page["X"]), atol=0.2)
    np.testing.assert_allclose(best.predict_probability(page["new"]), [0.1, 0.5, 0.9], atol=0.05)
    lower, upper = law.profile_intervals["ED50"]
    assert lower < 6 < upper


def test_growth_is_logistic(run):
    page, n = run("growth"), np.linspace(0, 2, 21)
    rates = page["system"]["n"].predict({"n": n})
    np.testing.assert_allclose(rates, 0.42 * n * (1 - n / 1.4), atol=0.02)
    assert page["system"].noise_models["n"].kind == "proportional"
    intervals = page["logistic"].confidence_intervals(0.95)
    assert intervals["r"][0] < 0.42 < intervals["r"][1]
    assert intervals["K"][0] < 1.4 < intervals["K"][1]
    truth = 1.4 / (1 + (1.4 / 0.3 - 1) * np.exp(-0.42 * np.array([0, 4, 8])))
    np.testing.assert_allclose(page["denser"].ravel(), truth, rtol=0.02)


def test_the_reference_lists_every_public_name():
    text = "".join(page.read_text("utf-8") for page in (DOCS / "reference").glob("*.md"))
    assert set(re.findall(r"::: gesr_jax\.(\w+)", text)) == {*gesr_jax.__all__, "GESRRegressor"}
