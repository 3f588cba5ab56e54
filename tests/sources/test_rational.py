import itertools

import numpy as np
import pytest
import sympy

import gesr_jax
from gesr_jax.language.symbolic import to_sympy
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.problem.problem import FLOAT32_PRECISION, FLOAT64_PRECISION
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.sources.base import SearchState
from gesr_jax.sources.computed import rounding_of
from gesr_jax.sources.rational import RationalLaws
from gesr_jax.sources.rational.monomials import Monomials, divisors, keys

RNG = np.random.default_rng(0)
X, FAR = RNG.uniform(0.3, 3, (150, 5)), RNG.uniform(4, 9, (20, 5))


def proposed(columns, y, **options):
    problem, options = check_problem(columns, y), check_options(**options)
    search = SearchState(problem, options, lambda: Polisher(Evidence(problem), options, bool))
    return [tree for proposal in RationalLaws().steps(search, {}) for tree in proposal.formulas]


def bridge(a, b, c, d, e):
    return e * (a * d - b * c) / (a * b + 2.3 * c * d + 0.7 * e * (a + c) + 1.9)


@pytest.mark.parametrize(
    "law",
    [
        bridge,
        lambda a, b, c, d, e: 1e-19 * a**4 * (b + 1.4 * c) / (e**3 * (b + c * np.sin(d) ** 2)),
        lambda a, b, c, d, e: -a * np.sqrt((b + 2.6 * c) / (d * e + b * c + 0.4)),
        lambda a, b, c, d, e: a * np.cos(b - c) / (d + 1.3 * e * np.exp(b)),
    ],
)
def test_a_ratio_or_its_root_holds_beyond_the_rows_too(law):
    tree = proposed(X, law(*X.T))[0]
    np.testing.assert_allclose(values(tree, FAR.T), law(*FAR.T), rtol=1e-6)


def test_columns_of_both_signs_with_zeros_and_in_any_unit():
    def law(a, b, c):
        return (a * b + 3e8 * c) / (a**2 + 2e16 * c**2 + 5e16)

    columns = np.random.default_rng(1).uniform(-3, 3, (150, 3)) * [1e8, 1, 1]
    columns[:3, 1] = 0
    np.testing.assert_allclose(
        values(proposed(columns, law(*columns.T))[0], FAR.T[:3]), law(*FAR.T[:3]), rtol=1e-6
    )


@pytest.mark.parametrize(
    "text", ["a*b/((c + d)**2*(a + 2*e))", "2.7*a*e + b/(c + 1.3*d*e + a)", "a*b/(c + d)**2 - 0.4"]
)
def test_it_is_written_in_factors_and_with_its_whole_part_apart(text):
    law = sympy.sympify(text)
    tree = proposed(X, sympy.lambdify(sympy.symbols("a:e"), law)(*X.T))[0]
    found = to_sympy(tree, "abcde")
    assert len(sympy.Add.make_args(found)) == len(sympy.Add.make_args(law))
    assert sympy.count_ops(found) <= sympy.count_ops(law) + 2


def rounded(numbers, digits):
    return np.vectorize(lambda number: float(f"{number:.{digits}g}"))(numbers)


def test_seven_digits_are_enough_and_four_are_not_tried():
    def law(a, b, c, d, e):
        return (a * b + 1.7 * c) / (d + 2.3 * a * e + 0.6)

    columns, y = rounded(X, 7), law(*X.T)
    tree = proposed(columns, rounded(y, 7))[0]
    np.testing.assert_allclose(values(tree, FAR.T), law(*FAR.T), rtol=1e-3)
    assert proposed(columns, rounded(y, 4)) == []


def test_the_rounding_is_read_from_the_digits():
    y = 1e-7 * bridge(*X.T)
    assert rounding_of(check_problem(X, rounded(y, 6))) == pytest.approx(3e-6)
    assert rounding_of(check_problem(X, y.astype(np.float32).astype(float))) == FLOAT32_PRECISION
    assert rounding_of(check_problem(X, y)) == FLOAT64_PRECISION


@pytest.mark.parametrize("noise", [1e-3, 1])
def test_nothing_is_proposed_under_noise(noise):
    assert proposed(X[:80], bridge(*X[:80].T) + noise * RNG.standard_normal(80)) == []


@pytest.mark.parametrize("precision", [np.float64, np.float32])
@pytest.mark.parametrize("function", [np.arctan, np.tanh, np.cbrt])
def test_a_pade_approximant_does_not_pass_for_the_law(function, precision):
    columns = (1 + 0.1 * X[:80, :2]).astype(precision)
    assert proposed(columns, function(columns[:, 0] / columns[:, 1])) == []


def test_it_keeps_to_the_operators():
    y = X[:80, 0] / (X[:80, 1] + 1.7 * np.sin(X[:80, 2]))
    assert proposed(X[:80], y) != []
    assert proposed(X[:80], y, operators=["+", "*", "/", "exp"]) == []
    result = gesr_jax.search(X[:80], X[:80, 0], operators=["+", "*"], max_evaluations=100)
    assert "operator /" in result.skipped["rational laws"]


def test_a_search_ends_on_it():
    config = gesr_jax.Config(sources=(RationalLaws(after=0),))
    result = gesr_jax.search(X, bridge(*X.T), config=config, max_evaluations=100)
    assert result.stop_reason == "exact"
    np.testing.assert_allclose(result.predict(FAR), bridge(*FAR.T), rtol=1e-9)


@np.errstate(all="ignore")
def test_monomials_have_the_values_of_their_products():
    problem = check_problem(X[:, :3] - 1.5, X[:, 3])
    monomials = Monomials(problem, check_options().operators, 2, 1e-13)
    bases = np.array([X[:, 3] ** 2, *(values(tree, problem.columns) for tree in monomials.trees)])
    bases[0] /= (bases[1:] ** monomials.common[:, None]).prod(axis=0)
    exponents = RNG.integers(-2, 4, (30, len(bases))) * (RNG.random((30, len(bases))) < 0.15)
    expected = ((bases / monomials.scales[:, None]) ** exponents[:, :, None]).prod(axis=1)
    np.testing.assert_allclose(monomials.values(exponents.astype(np.int8)), expected, rtol=1e-12)


def test_divisors_and_keys():
    found = {tuple(row) for row in divisors(np.array([[0, 3, -2]])).tolist()}
    assert found == {(0, 0, -2), (0, 2, -2), (0, 3, 0), (0, 3, -1)}
    every = np.array(list(itertools.product(range(-3, 4), repeat=4)), np.int8)
    assert len(set(keys(every).tolist())) == len(every)


@pytest.mark.parametrize("scales", [[1e80] * 3, [1e80, 1e-80, 1], [1e-60, 1e60, 1]])
def test_coefficients_beyond_float64_give_the_law_or_nothing(scales):
    a, b, c = X[:60, :3].T
    columns, y = X[:60, :3] * scales, (a * b + 1.7 * c) / (b + 2.3 * a * c + 0.6)
    found = [values(tree, columns.T) for tree in proposed(columns, y)]
    np.testing.assert_allclose(found, np.tile(y, (len(found), 1)) if found else [], rtol=1e-6)


@pytest.mark.parametrize("levels", [3, 5])
def test_a_ratio_that_interpolates_a_few_levels_is_not_proposed(levels):
    columns = np.c_[X[:80, 0], np.linspace(0.5, 3, levels)[np.arange(80) % levels]]
    a, b = columns.T
    assert proposed(columns, a * np.exp(-1.3 * b)) == []
    assert proposed(columns, a / (a + 1.3 * b)) != []
