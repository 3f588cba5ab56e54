"""The benchmark's verdict on a formula, from search/judge.py, against cases worked out by hand."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sympy import sympify

SEARCH = Path(__file__).parents[1] / "search"


def script(name):
    return SimpleNamespace(**runpy.run_path(str(SEARCH / f"{name}.py")))


problems = script("problems")
with pytest.MonkeyPatch.context() as patch:
    patch.setitem(sys.modules, "problems", problems)
    judge = script("judge")

RNG = np.random.default_rng(0)
INSIDE = RNG.uniform(1, 3, (200, 3))
OUTSIDE = np.r_[RNG.uniform(0.5, 1, (100, 3)), RNG.uniform(3, 6, (100, 3))]


def recovered(formula, law, noisy=False, inside=INSIDE, outside=OUTSIDE):
    truth = sympify(law)
    test, wide = ((X, problems.evaluate(truth, X)) for X in (inside, outside))
    problem = problems.Problem("suite", "name", test, test, wide, truth)
    return judge.recovered(sympify(formula), problem, noisy)


@pytest.mark.parametrize(
    ("formula", "nodes"),
    [
        ("x0", 1),
        ("2*pi/sqrt(3)", 1),  # any constant is one node
        ("sin(x0)", 2),
        ("sqrt(x0)", 2),
        ("x0**2", 3),
        ("x0 + x1", 3),
        ("x0 - x1", 3),
        ("x0/x1", 3),
        ("1/x0", 3),
        ("x0*x1*x2", 5),
        ("x0 - 2*x1", 5),
        ("x0/x1**2", 5),
        ("x0/sqrt(x1)", 4),
        ("2.5*x0*sin(x1) + 1", 8),
        ("exp(x0 - x1)/(x2 + 1)", 8),
    ],
)
def test_size_counts_the_nodes_of_a_binary_tree(formula, nodes):
    assert judge.size(sympify(formula)) == nodes


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize(
    ("formula", "law"),
    [
        ("x0*x1", "x0*x1"),
        ("x0*x1 + x0*x2", "x0*(x1 + x2)"),
        ("2*sin(x0)*cos(x0)", "sin(2*x0)"),
        ("log(x0) - log(x1)", "log(x0/x1)"),
        ("sqrt(x0**2*x1)", "x0*sqrt(x1)"),
        ("sin(x0 + 1.570796)", "cos(x0)"),
        ("6.283185*sqrt(x0)", "2*pi*sqrt(x0)"),
        ("6.674e-31*x0/x1**2.0", "6.674e-31*x0/x1**2"),
    ],
)
def test_an_equivalent_form_is_recovered(formula, law, noisy):
    assert recovered(formula, law, noisy)


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize(
    ("formula", "law"),
    [
        ("x0 - 0.16667*x0**3", "sin(x0)"),
        ("x0*x1", "x0*x1 + 1e-3*x0"),
        ("1e-30*x0*x1", "1e-30*x0*x1**2"),  # tiny errors, but no smaller than the values
        ("x0*sqrt(x1 - 2)", "x0*x1"),  # undefined on half of the rows
    ],
)
def test_an_approximation_is_not_recovered(formula, law, noisy):
    assert not recovered(formula, law, noisy)


def test_a_series_that_is_exact_within_the_range_is_not_recovered():
    # Below 0.003, the next term is less than 1e-12 of the value; above 0.5, more than 1e-4.
    series, law, small = "x0 - x0**3/6", "sin(x0) + x1*x2", INSIDE / 1000
    assert recovered(f"{series} + x1*x2", law, inside=small, outside=small / 2)
    assert not recovered(f"{series} + x1*x2", law, inside=small)


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("formula", ["x1*Max(x0, 1)", "x1*Min(x0, 3)"])
def test_a_formula_that_is_wrong_only_outside_the_range_is_not_recovered(formula, noisy):
    assert recovered(formula, "x0*x1", noisy, outside=INSIDE)
    assert not recovered(formula, "x0*x1", noisy)


@pytest.mark.parametrize(("wrong_rows", "passes"), [(9, True), (11, False)])
def test_nine_in_ten_rows_outside_the_range_must_agree(wrong_rows, passes):
    outside = OUTSIDE[:100].copy()
    outside[:wrong_rows, 0] *= -1
    assert recovered("x1*Abs(x0)", "x0*x1", outside=outside) == passes


@pytest.mark.parametrize(
    ("formula", "law"),
    [("x0*x2", "x0*x1"), ("x0*x1 + 1e-20*x2", "x0*x1"), ("x0*x1", "x0*x1 + 1e-20*x2")],
)
def test_the_variables_must_be_the_laws_even_where_the_values_agree(formula, law):
    inside, outside = INSIDE[:, [0, 1, 1]], OUTSIDE[:, [0, 1, 1]]
    np.testing.assert_array_equal(*(problems.evaluate(sympify(f), inside) for f in (formula, law)))
    assert not recovered(formula, law, inside=inside, outside=outside)


@pytest.mark.parametrize(
    ("formula", "nodes", "passes"),
    [("sqrt(x0**2*x1**2)", 8, True), ("sqrt(x0**2)*sqrt(x1**2)", 9, False)],
)
def test_the_size_may_be_half_as_large_again_and_four_nodes_more(formula, nodes, passes):
    assert judge.size(sympify(formula)) == nodes
    assert recovered(formula, "x0*x1") == passes  # 1.5 * 3 + 4 = 8.5


def test_without_noise_the_constants_must_be_right_as_they_are_given():
    # 1 - R² is the squared relative error times mean(y²) / var(y), which is about 7 here.
    assert recovered("2.50001*x0*x1", "2.5*x0*x1")  # 1e-10
    assert not recovered("2.5001*x0*x1", "2.5*x0*x1")  # 1e-8


@pytest.mark.parametrize(
    ("factor", "passes"), [(1.59, False), (1.61, True), (2.49, True), (2.51, False)]
)
def test_with_noise_refitting_may_scale_a_constant_by_four_fifths_to_five_quarters(factor, passes):
    assert recovered(f"{factor}*x0*x1", "2*x0*x1", noisy=True) == passes
    assert not recovered(f"{factor}*x0*x1", "2*x0*x1")


def test_with_noise_decimal_exponents_are_refitted_but_integers_are_not():
    assert recovered("x0**2.03", "x0**2", noisy=True)
    assert not recovered("10*x0", "11*x0", noisy=True)


def test_with_noise_a_term_that_refitting_removes_is_not_forgiven():
    assert not recovered("2.01*x0*x1 + 0.001*x0", "2*x0*x1", noisy=True)


@pytest.mark.parametrize(("share", "passes"), [(0.04, True), (-0.04, True), (0.06, False)])
def test_with_noise_an_offset_below_a_twentieth_of_the_deviation_is_forgiven(share, passes):
    offset = share * np.std(2 * INSIDE[:, 0] * INSIDE[:, 1])
    assert recovered(f"2.01*x0*x1 + {offset}", "2*x0*x1", noisy=True) == passes
    assert not recovered(f"2*x0*x1 + {offset}", "2*x0*x1")


def test_with_noise_a_small_offset_that_the_law_has_is_kept():
    assert recovered("2.01*x0*x1 + 0.011", "2*x0*x1 + 0.01", noisy=True)


@pytest.mark.parametrize(
    ("formula", "r2", "nodes"),
    [("x0", 1, 1), ("x0 + 1", 0.2, 3), ("2.5", 0, 1), ("3*x0", 0, 3), ("sqrt(x0 - 2)", 0, 4)],
)
def test_a_score_is_on_the_test_rows_and_has_no_verdict_without_a_law(formula, r2, nodes):
    X = np.array([[1.0], [2], [3], [4]])  # of variance 1.25
    problem = problems.Problem("suite", "name", (X, -X[:, 0]), (X, X[:, 0]))
    score = judge.score(sympify(formula), problem, noisy=False)
    assert score == {
        "r2": pytest.approx(r2),
        "size": nodes,
        "recovered": None,
        "formula": str(sympify(formula)),
    }
