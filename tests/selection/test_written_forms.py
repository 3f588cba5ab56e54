"""Which of the equal ways to write a formula is reported."""

from collections import Counter

import numpy as np
import pytest
from choosing import choose
from oracles import python_value, random_formula
from scipy import optimize

from gesr_jax.algebra.fewest_digits import with_fewest_digits
from gesr_jax.algebra.published import as_published, with_plain_signs
from gesr_jax.language.parsing import parse
from gesr_jax.language.printing import to_text
from gesr_jax.language.tree import values

X, NOISE = np.linspace(0.2, 6, 30), np.random.default_rng(0).standard_normal(30)
TABLE = np.random.default_rng(1).uniform([1, 4, 0.5], [3, 6, 2], (60, 3))


@pytest.mark.parametrize("low", [0.3, -2])
def test_every_way_to_write_a_random_formula_has_its_values(low):
    rng, changed = np.random.default_rng(0), Counter()
    for _ in range(150):
        text, rows = random_formula(rng, 4), rng.uniform(low, 2, (40, 3))
        expected, tree = python_value(text, rows), parse(text)
        if (is_used := np.abs(expected) < 1e4).sum() < 10:
            continue
        columns = rows[is_used].T
        forms = dict.fromkeys(as_published(tree, columns), "published")
        forms[with_fewest_digits(tree, columns, 1e-13)] = "digits"
        forms[with_plain_signs(tree, columns)] = "signs"
        for form in forms.keys() - {tree}:
            found = python_value(to_text(form), columns.T)
            np.testing.assert_allclose(found, expected[is_used], 1e-6, 1e-6, err_msg=text)
            changed[forms[form]] += 1
    assert len(changed) == 3


@pytest.mark.parametrize(
    ("found", "written"),
    [
        ("2.3/1.7/((x1 + 1/0.62)*(0.62/1.7)/x0 + 1)", "2.3*x0/(1.7*x0 + 0.62*x1 + 1)"),
        ("0.2**3.5*x0*(x1**2 + 5)**3.5", "x0*(0.2*x1**2 + 1)**3.5"),
        ("exp(4.65)*exp(-14.3/(x0 + 0.46))", "exp(4.65 - 14.3/(x0 + 0.46))"),
        ("93/4.1**2.7/(1/x0**2.7 + 1/4.1**2.7)", "93/((4.1/x0)**2.7 + 1)"),
        ("34*exp(-(x0 - 2.2)**2/0.69**2)", "34*exp(-((x0 - 2.2)/0.69)**2)"),
        ("sqrt(2)*sqrt(x0*x1)", "sqrt(2*x0*x1)"),
        ("-3*x0*(tanh(x2)**2 - 1)", "3*x0*(1 - tanh(x2)**2)"),
        ("x0/sqrt(1 - (x2/x1)**2)", "x0/sqrt(1 - (x2/x1)**2)"),
    ],
)
def test_an_exact_law_is_written_with_its_round_numbers(found, written):
    assert str(choose([found], TABLE, python_value(written, TABLE)).best) == written


def test_an_exact_law_changes_sign_with_a_difference_that_the_rows_show_on_one_side():
    law = "(x1 - x0)/sqrt((x1 - x0)**2 + x2**2)"
    best = choose(["1/sqrt((x2/(x0 - x1))**2 + 1)"], TABLE, python_value(law, TABLE)).best
    beyond = TABLE[:, [1, 0, 2]]
    np.testing.assert_allclose(best.predict(beyond), python_value(law, beyond))


def test_an_exact_law_is_not_lengthened_beyond_max_size():
    found = "3.7/((x1 + 1.6)/x0 + 2.7)"
    sizes = [
        choose([found], TABLE, python_value(found, TABLE), max_size=n).best.size for n in (9, 40)
    ]
    assert sizes[0] == 9 < sizes[1]


@pytest.mark.parametrize(
    ("found", "curve", "truth"),
    [
        ("13/(1/x0**2.7 + 0.14)", lambda x, a, m, n: a / ((m / x) ** n + 1), (93, 2.1, 2.7)),
        ("9*exp(-0.01*x0**3.8)", lambda x, a, s, n: a * np.exp(-((x / s) ** n)), (9, 3.4, 3.8)),
        (
            "9*exp(-1.5*(x0 - 3)**2)",
            lambda x, a, m, s: a * np.exp(-(((x - m) / s) ** 2)),
            (9, 3, 0.8),
        ),
        ("3/((x0 - 3)**2 + 0.3)", lambda x, a, m, s: a / (((x - m) / s) ** 2 + 1), (9, 2.87, 0.6)),
        ("6/sqrt(x0**2 + 0.5)", lambda x, a, s: a / np.sqrt((x / s) ** 2 + 1), (9, 0.7)),
    ],
)
def test_the_constants_of_a_peak_or_a_sigmoid_are_its_height_and_its_scales(found, curve, truth):
    y = curve(X, *truth) + 0.02 * NOISE
    best = choose([found], X, y).best
    constants, covariance = optimize.curve_fit(curve, X, y, truth)
    assert list(best.constants.values()) == pytest.approx(constants, rel=1e-3)
    errors = np.sqrt(np.diag(covariance))
    assert list(best.standard_errors.values()) == pytest.approx(errors, rel=0.02)


@pytest.mark.parametrize(
    "text", ["2*x0/sqrt(x0**2 + 3)", "3.1*x0/(x0 + 0.8)", "2*exp(-1e-9*x0**2)", "2*exp(-0.7*x0)"]
)
def test_a_plateau_that_shows_already_or_a_scale_far_beyond_the_rows_is_left(text):
    assert as_published(parse(text), X[None]) == []


def test_a_rise_to_a_plateau_shows_its_scale_too():
    y = 9 * (1 - np.exp(-((X / 3.4) ** 3.8))) + 0.02 * NOISE
    best = choose(["9*(1 - exp(-0.01*x0**3.8))"], X, y).best
    assert best.tree.free_values() == pytest.approx([9, 3.4, 3.8], rel=0.01)


def test_a_decay_is_not_written_as_a_division():
    form, *_ = as_published(parse("74 - 148/exp(0.76*x0)"), X[None])
    assert to_text(form) == "74 - 148*exp(-0.76*x0)"


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("-5/(cos(x0) - 1.8)", "5/(1.8 - cos(x0))"),
        ("x0 - 2*(exp(-x0) - 1)", "x0 + 2*(1 - exp(-x0))"),
        ("(exp(-x0) - 1)**2", "(1 - exp(-x0))**2"),
        ("3 + (x0 - x0**2)", "3 + x0 - x0**2"),
        ("-5*(x0 - 3)", "-5*(x0 - 3)"),
    ],
)
def test_a_bracket_that_is_negative_on_every_row_is_turned(text, plain):
    assert to_text(with_plain_signs(parse(text), X[None])) == plain


def test_a_logarithm_shows_its_intercept():
    y = 2.7 * np.log(X) - 41 + 0.1 * NOISE
    best = choose(["2.7*log(2.5e-7*x0)"], X, y).best
    assert "log(x0)" in str(best)
    assert np.abs([*best.constants.values()]) == pytest.approx(
        np.abs(np.polyfit(np.log(X), y, 1)), rel=1e-3
    )


def test_a_logarithm_of_a_sum_has_its_scale_taken_out_unless_it_holds_a_one():
    columns = np.array([[1.0, 2.0], [3.0, 5.0]])
    form, *_ = as_published(parse("log(3e7/x0**2 - 2e7/x1**2)"), columns)
    assert values(form, columns) == pytest.approx(np.log([3e7, -2e7] @ columns**-2))
    assert np.abs(form.free_values()).max() < 20
    assert as_published(parse("3*log(1 + 0.002*x0)"), columns) == []


def test_the_logarithm_of_a_reciprocal_is_written_as_that_of_the_column():
    form, *_ = as_published(parse("-10.4*log(0.13/x0)"), X[None])
    assert "log(x0)" in to_text(form)
    np.testing.assert_allclose(values(form, X[None]), -10.4 * np.log(0.13 / X))


def test_an_exact_sum_of_decays_is_not_left_as_a_completed_square():
    factored = "1.37*((exp(-2*x0) + 0.31)**2 - 0.023)*exp(-x0)"
    best = choose([factored], X / 4, values(parse(factored), X[None] / 4)).best
    assert "**" not in str(best) and str(best).count("exp") == 3
    sizes = [1.37 * (0.31**2 - 0.023), 1.37 * 0.62, 1.37]
    assert sorted(best.tree.free_values()) == pytest.approx(sizes)


def test_an_exact_parabola_keeps_its_vertex():
    law = "1.37*(x0 - 2.31)**2 + 0.43"
    assert "2.31" in str(choose([law], X, values(parse(law), X[None])).best)
