import itertools

import numpy as np
import pytest

from gesr_jax.language import operators as op
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.sources.base import SearchState
from gesr_jax.sources.pursuit import MatchingPursuit
from gesr_jax.sources.pursuit.dictionaries import Dictionaries
from gesr_jax.sources.pursuit.greedy import Response, Tuning, sparse_sum

RNG = np.random.default_rng(0)
X, FAR = RNG.uniform(0.4, 3, (100, 3)), RNG.uniform(3, 5, (20, 3))
SIGNED = X * RNG.choice([-1, 1], X.shape)


def proposed(X, y, memory=None, groups=None, terms=2000, **options):
    problem, options = check_problem(X, y, groups=groups), check_options(**options)
    search = SearchState(
        problem, options, lambda: Polisher(Evidence(problem), options, lambda: False)
    )
    steps = MatchingPursuit(terms=terms).steps(search, {} if memory is None else memory)
    return (tree for proposal in steps for tree in proposal.formulas)


@pytest.fixture(scope="module")
def dictionaries():
    return Dictionaries(SIGNED.T, [0, 2], check_options().operators, 500)


def test_each_term_has_the_values_stored_for_it(dictionaries):
    for dictionary in (dictionaries.summands, dictionaries.logarithms):
        for stored, _, unit, _, label in zip(*dictionary, strict=True):
            tree = dictionaries.tree(label)
            if dictionaries.is_logarithm(label):
                expected = np.log(np.abs(values(tree.children[0], SIGNED.T)))
            else:
                expected = values(tree, SIGNED.T)
            np.testing.assert_allclose(stored * unit, expected, 1e-9, 1e-12 * unit)
            assert set(tree.columns()) <= {0, 2}


def test_a_few_wild_rows_do_not_sway_the_coefficients(dictionaries):
    a, _, c = SIGNED.T
    y = 1.5 + 0.7 * a * c - 2.1 * np.sin(c)
    y[:3] += [1e4, -3e3, 500]
    found = sparse_sum(Response(y), dictionaries.summands, Tuning())
    assert not found.is_exact
    np.testing.assert_allclose(sorted(found.coefficients), [-2.1, 0.7, 1.5], 1e-3)


@pytest.mark.parametrize(
    ("law", "rows"),
    [
        (lambda a, b, c: 0.3 * a * b**2 - 1.7 * np.cos(c) + 2.2 * a / c + 0.9 * b - 4, SIGNED),
        (lambda a, b, c: 3e-20 * a**1.37 * (b - c) ** 2 / np.sqrt(1 + a * c), X),
        (lambda a, b, c: -2.5 * (a + b) * np.sin(c) * np.exp(-0.8 * a * b), SIGNED),
        (lambda a, b, c: np.sqrt(0.6 * a * b + 1.9 * c**3 + 2.3 / b), X),
        (lambda a, b, c: 10 * c**2 + 1 / (0.7 * a * b + 1.3 * c / a + 0.4), X),
        (lambda a, b, c: np.log(0.8 * a * b + 2.1 * c / b + 0.3 * a**2), X),
    ],
)
def test_a_separable_law_holds_beyond_the_rows_too(law, rows):
    tree = next(proposed(rows, law(*rows.T)))
    np.testing.assert_allclose(values(tree, FAR.T), law(*FAR.T), rtol=1e-7)


def test_a_product_is_among_the_proposals_under_noise():
    def law(a, b, c):
        return 1.7 * a**2 * (b + c) / np.sqrt(c)

    y = law(*X.T) * (1 + 1e-3 * np.random.default_rng(1).standard_normal(len(X)))
    assert any(np.allclose(values(tree, FAR.T), law(*FAR.T), 2e-3) for tree in proposed(X, y))


def test_it_keeps_to_the_operators_given():
    y = X[:, 0] * X[:, 1] + np.sqrt(X[:, 2]) * np.sin(X[:, 0])
    trees = list(proposed(X, y, operators=["+", "*", "-"]))
    tokens = {node.token for tree in trees for node in tree.walk()}
    assert trees and not tokens & {op.SIN.token, op.SQRT.token, op.EXP.token, op.LOG.token}


@pytest.mark.parametrize("y", [np.zeros(100), X[:, 0] > 2, 1e300 * X[:, 0], np.arange(100) == 3])
def test_a_degenerate_target_ends_in_formulas_that_are_defined(y):
    trees = list(itertools.islice(proposed(X, 1.0 * y), 3))
    assert trees and all(np.isfinite(values(tree, X.T)).all() for tree in trees)


def test_an_attempt_that_overflows_is_not_proposed():
    rows = np.random.default_rng(0).uniform(0.5, 3, (100, 2))
    trees = list(proposed(rows, 1e307 * np.sin(5 * rows[:, 0]), terms=500))
    assert trees and all(np.isfinite(values(tree, rows.T)).all() for tree in trees)


def test_a_largest_group_whose_columns_do_not_vary_is_passed_over():
    is_treated = np.arange(len(X)) >= 60
    dose = X[:, :1] * is_treated[:, None]
    assert not list(proposed(dose, dose[:, 0] + X[:, 1], groups=is_treated))


def test_no_approximation_passes_for_the_law_of_a_float32_table():
    def law(a):
        return 2.5 * a / (1.7 + a)

    rows = np.linspace(1, 3, 100, dtype=np.float32)[:, None]
    for tree in proposed(rows, law(rows[:, 0])):
        if np.allclose(values(tree, rows.T.astype(float)), law(rows[:, 0]), 1e-6, 0):
            np.testing.assert_allclose(values(tree, FAR.T), law(FAR[:, 0]), 1e-5)
