"""Watching a search, and what it says about its own answer."""

import io
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gesr_jax
from gesr_jax import DataWarning
from gesr_jax.engine import displays
from gesr_jax.kernels import cpu
from gesr_jax.language.parsing import parse
from gesr_jax.results.diagnostics import interpolated

pytestmark = [
    pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel"),
    pytest.mark.filterwarnings("error"),
]
RNG = np.random.default_rng(0)
X, HELD_OUT = RNG.uniform(1, 3, (2, 80, 2))
NOISE = RNG.normal(0, 0.05, (2, 80))
Y = 1.7 * X[:, 0] * X[:, 1] + NOISE[0]


def search(X=X, y=Y, **options):
    return gesr_jax.search(X, y, **{"max_evaluations": 20_000} | options)


def test_a_callback_sees_the_front_and_can_stop_the_search():
    seen = []
    result = search(callback=lambda now: seen.append(now) or now.best.r2 > 0.99)
    assert (result.stop_reason, result.evaluations) == ("callback", seen[-1].evaluations)
    assert result.evaluations < 20_000
    for formula in seen[-1].front:
        assert formula.loss == pytest.approx(np.mean((formula.predict(X) - Y) ** 2))


def test_a_log_gets_plain_lines(capfd, monkeypatch):
    search(progress="log")
    asked = capfd.readouterr()
    monkeypatch.setattr(displays, "QUIET_SECONDS", 0)
    search()
    for out, err in (asked, capfd.readouterr()):
        assert not out
        assert re.fullmatch(r"(gesr: [\d,]+ candidates in [\d.]+ s\. R2 [ -~]+\n)+", err)


def test_a_terminal_shows_the_front_while_searching(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", screen := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    search({"[/bold]": X[:, 0]}, 3 * X[:, 0] ** 2, max_evaluations=200_000)
    assert "candidates in" in screen.getvalue()
    assert "`[/bold]`**2" in screen.getvalue()


def test_a_notebook_gets_one_output_that_is_updated(monkeypatch):
    import IPython.display

    shown = []
    cell = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle))
    monkeypatch.setattr(IPython.display, "display", lambda *_, **how: how["display_id"] and cell)
    monkeypatch.setattr(sys.modules["IPython"], "get_ipython", lambda: SimpleNamespace(kernel=1))
    search({"<i>": X[:, 0]}, 3 * X[:, 0] ** 2)
    assert "`&lt;i&gt;`" in shown[0]["text/html"]
    assert shown[-1] == {"text/plain": ""}


def test_rescoring_on_held_out_rows():
    result, y = search(), 1.7 * HELD_OUT[:, 0] * HELD_OUT[:, 1] + NOISE[1]
    again = result.rescore(HELD_OUT, y)
    assert list(map(str, again.front)) == list(map(str, result.front))
    for formula in again.front:
        error = np.mean((formula.predict(HELD_OUT) - y) ** 2)
        assert formula.loss == (pytest.approx(error) if np.isfinite(error) else np.inf)
    assert str(again.best) == str(result.best)
    assert (result.best.rivals, again.data_hash) == ((), result.data_hash)
    with pytest.raises(ValueError, match="Merge first"):
        gesr_jax.merge([again, again])


def test_a_formula_that_is_undefined_on_held_out_rows_is_not_chosen():
    result = search(X, np.log(X[:, 0]))
    again = result.rescore(X - 2, X[:, 0] - 2)
    assert (again.front[-1].loss, again.best.loss < np.inf) == (np.inf, True)


def test_best_names_rivals_that_the_data_cannot_rule_out():
    x = np.linspace(0, 0.4, 40)[:, None]
    y = 1.37 * np.sin(x[:, 0]) + 0.3 * NOISE[0, :40]
    best = search(x, y, max_evaluations=50_000, prior="uniform").best
    assert best.rivals
    for rival in best.rivals:
        assert rival.loss < 1.5 * best.loss
        assert rival.predict([[2.5]]) != pytest.approx(best.predict([[2.5]]), rel=1e-3)
    assert best.summary().count("fits about as well") == len(best.rivals)


@pytest.mark.parametrize(
    ("table", "y", "law", "warning"),
    [
        (X, np.full(80, 0.1), "0.1", "y is the same in every row"),
        (X, np.zeros(80), "0", "y is the same in every row"),
        ([[1.0]], [7.5], "7.5", "only 1 different row,"),
        ([[1], [2], [4]], [3, 6, 12], "3*x0", "only 3 different rows"),
        (X * [1, 0] + [0, 5], 3 * X[:, 0], "3*x0", "cannot show the effect of 'x1'"),
        (X[:, [0, 0, 1]], X[:, 0] ** 2 * X[:, 1], "x0**2*x2", "'x0' equals 'x1'"),
        (X[:, [0, 0]] * [1, 2.54], X[:, 0] + 1, "x0 + 1", "'x0' is proportional to 'x1'"),
    ],
)
def test_the_plain_answer_with_a_warning_where_the_data_cannot_decide(table, y, law, warning):
    with pytest.warns(DataWarning, match=warning):
        result = search(table, y)
    assert (str(result.best), len(result.warnings)) == (law, 1)
    if "equals" in warning:
        assert [str(rival) for rival in result.best.rivals] == ["x1**2*x2"]


def test_a_formula_that_only_interpolates_a_few_levels_is_doubted():
    table = np.c_[X[:, 0], np.tile([0.5, 1.7, 3], 30)[:80]]
    a, b = table.T
    with pytest.warns(DataWarning, match="'x1' takes only 3 values"):
        search(table, a + 0.37 * b**2 - 1.91 * b + 2.63, guesses=["x0 + 0.4*x1**2 - 1.9*x1 + 2.6"])
    assert not search(table, a + 0.37 * b + 2.63).warnings


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("x0 + 1.2*x1**0.7 + 0.4", {1: 3}),
        ("1.2*x0*exp(-0.7*x1) + 0.4", {}),
        ("x0 + 1.2*step(x1 - 0.7) + 0.4", {}),
    ],
)
def test_three_doses_from_zero_are_interpolated_only_by_three_constants_of_their_own(text, found):
    assert interpolated(parse(text), np.array([X[:, 0], np.arange(80) % 3])) == found


def test_an_exact_fit_on_a_narrow_range_of_few_digits_is_doubted():
    x = np.linspace(1, 1.3, 60, dtype=np.float32)[:, None]
    with pytest.warns(DataWarning, match="a polynomial also fits"):
        assert search(x, np.sin(x[:, 0])).stop_reason == "exact"
    assert not search(x, x[:, 0] ** 3 / 2).warnings
    assert not search(5 * x, np.sin(5 * x[:, 0].astype(float))).warnings
