import numpy as np
import pytest

from gesr_jax.language import operators as op
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import frozen, values, variable
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression
from gesr_jax.problem.options import check_options
from gesr_jax.sources.enumeration.meet_in_the_middle import pair_searches
from gesr_jax.sources.enumeration.small_formulas import SmallFormulas

RNG = np.random.default_rng(0)
X, FAR = RNG.uniform(0.4, 3, (60, 2)), RNG.uniform(3, 5, (20, 2))


def first_found(X, y, **options):
    substitution = ChangeOfVariables(
        tuple(Expression(variable(column)) for column in range(X.shape[1])), Expression(frozen(1))
    )
    searches = pair_searches(check_problem(X, y), substitution, check_options(**options))
    return next((tree for search in searches for tree in search()), None)


@pytest.fixture(scope="module")
def formulas():
    return SmallFormulas(X.T[:, :12], check_options().operators)


def test_each_formula_listed_has_the_values_stored_for_it(formulas):
    for place in np.random.default_rng(1).choice(len(formulas.values), 300):
        np.testing.assert_allclose(
            values(formulas.tree(place), X.T[:, :12]), formulas.values[place], 1e-9
        )


@pytest.mark.parametrize("text", ["x0 + x1", "x0 / (1 + x1)", "exp(x0) * x1", "sqrt(2 - log(x1))"])
def test_the_list_holds_a_small_function_once(formulas, text):
    is_same = np.isclose(formulas.values, values(parse(text), X.T[:, :12]), rtol=1e-13, atol=0)
    assert is_same.all(axis=1).sum() == 1


@pytest.mark.parametrize(
    ("law", "width"),
    [
        (lambda a, _: 1.37 * np.tanh(a) / a - 0.58 * np.log(2 + a * a) + 4.1, 1),
        (lambda a, _: (2.9 * np.cos(np.sqrt(a)) + 0.7) / (a + np.exp(a)), 1),
        (lambda a, _: np.exp(-2 * np.sqrt(a)) * np.cos(a / 2), 1),
        (lambda a, b: np.log(1 + a / b) * np.sin(a - b) * 3e-20, 2),
        (lambda a, b: 1 / (0.3 * np.log(a + b) + 1.9 * b / (1 + a) + 0.2), 2),
    ],
)
def test_a_pair_is_the_law_beyond_the_rows_too(law, width):
    tree = first_found(X[:, :width], law(*X.T))
    np.testing.assert_allclose(values(tree, FAR.T), law(*FAR.T), rtol=1e-8)


def test_nothing_is_matched_to_a_table_with_the_least_noise():
    y = np.tanh(X[:, 0]) / X[:, 1] * (1 + 1e-7 * np.random.default_rng(2).standard_normal(60))
    assert first_found(X, y) is None


def test_a_pair_keeps_to_the_users_operators():
    y, allowed = np.tanh(X[:, 0] / 2) / X[:, 1], ["+", "-", "*", "/", "exp"]
    tree = first_found(X, y, operators=allowed)
    assert {op.BY_TOKEN[node.token].name for node in tree.walk() if node.children} <= set(allowed)
    np.testing.assert_allclose(values(tree, FAR.T), np.tanh(FAR[:, 0] / 2) / FAR[:, 1], rtol=1e-9)
