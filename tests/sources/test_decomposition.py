import numpy as np
import pytest

from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values, variable
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.sources.base import SearchState
from gesr_jax.sources.computed import may_be_computed
from gesr_jax.sources.pursuit import MatchingPursuit, inverses
from gesr_jax.sources.pursuit.decomposition import Decomposition
from gesr_jax.sources.pursuit.dictionaries import Dictionaries
from gesr_jax.sources.pursuit.greedy import Response, Tuning, median, sparse_sum

RNG = np.random.default_rng(0)
X, FAR = RNG.uniform(-10, 10, (2000, 4)), RNG.uniform(10, 12, (20, 4))
OPTIONS = check_options()


@np.errstate(all="ignore")
def table_of(law):
    rows = X[np.isfinite(law(*X.T))][:200]
    return check_problem(rows, law(*rows.T))


def steps_of(source, problem, memory):
    polisher = Polisher(Evidence(problem), OPTIONS, lambda: False)
    search = SearchState(problem, OPTIONS, lambda: polisher)
    return source.steps(search, memory)


@np.errstate(all="ignore")
def decomposed(problem):
    rounds = Decomposition(problem, OPTIONS.operators, 2000).formulas((1, 5, 5), 2)
    return [tree for trees in rounds for tree in trees]


def rational(a, b, c, d):
    return a * b + c / (2.7 * a**2 * d + 0.6 * b * c - d + 1.9)


@pytest.mark.parametrize(
    "law",
    [
        rational,
        lambda a, b, c, d: np.sin(a) + b * d / np.sqrt(c**2 + 2.2 * a * b + d),
        lambda a, b, c, d: 1.7 * a * b - c / (d + 4.4 * a * b**2 + d**2),
        lambda a, b, c, d: d + 2.6 * np.log(a * b + np.sqrt(c) + 0.4 * a**2),
    ],
)
def test_a_nested_law_holds_beyond_the_rows_too(law):
    (tree,) = decomposed(table_of(law))
    np.testing.assert_allclose(values(tree, FAR.T), law(*FAR.T), rtol=1e-7)


@pytest.mark.parametrize("noise", [1e-6, 1e3])
def test_nothing_is_proposed_under_noise(noise):
    errors = noise * np.random.default_rng(1).standard_normal(200)
    assert decomposed(check_problem(X[:200], X[:200, 0] * X[:200, 1] + errors)) == []


def test_the_source_decomposes_unless_switched_off_and_resumes_where_it_stopped():
    def law(a, b, c, d):
        return 0.83 * a + np.exp(0.2 * b - 0.03 * c * d + np.cos(b))

    def is_found(steps):
        trees = (tree for proposal in steps for tree in proposal.formulas)
        return any(np.allclose(values(t, FAR.T), law(*FAR.T), 1e-9, 0) for t in trees)

    problem, memory = table_of(law), {}
    assert not is_found(steps_of(MatchingPursuit(terms=2000, widths=()), problem, memory))
    assert is_found(steps_of(MatchingPursuit(terms=2000), problem, memory))


def test_solving_undoes_each_function():
    columns = np.vstack([np.linspace(1, 2, 50), np.linspace(5, 9, 50)])
    functions = list(inverses.functions(parse("(x1 - 1.5*x0)/x0"), columns))
    assert len(functions) == 10
    for inverse in functions:
        solved = inverses.solved(inverse, variable(1))
        undone = values(solved, np.vstack([columns[0], values(inverse, columns)]))
        np.testing.assert_allclose(undone, columns[1])


def test_two_terms_that_help_only_together_are_found_in_one_step():
    columns = np.random.default_rng(2).uniform(3, 4, (2, 100))
    dictionary = Dictionaries(columns, [0, 1], OPTIONS.operators, 500).plain_first
    target = Response(np.log(columns[0]) - 1.07 * np.sqrt(columns[0]))
    assert sparse_sum(target, dictionary, Tuning(steps=1, splits=True)).is_exact
    assert not sparse_sum(target, dictionary, Tuning(steps=2)).is_exact


def test_only_a_large_table_with_all_its_digits_may_be_computed():
    rows, y = X[:200], rational(*X[:200].T)
    assert may_be_computed(check_problem(rows, y))
    assert not may_be_computed(check_problem(rows, y.round(4)))
    assert not may_be_computed(check_problem(rows, y.astype(np.float32)))
    assert not may_be_computed(check_problem(rows, y.astype(np.float32).astype(float)))
    assert not may_be_computed(check_problem(rows, y, sigma=0.1))
    assert not may_be_computed(check_problem(rows[:100], y[:100]))
    assert not may_be_computed(check_problem(rows[:, :1], y))


def test_replicates_that_disagree_rule_out_an_exact_law():
    rows = np.tile(X[:100], (2, 1))
    y = rational(*rows.T)
    assert may_be_computed(check_problem(rows, y))
    assert may_be_computed(check_problem(rows, y * np.repeat([1, 1 + 1e-14], 100)))
    assert not may_be_computed(check_problem(rows, y + 0.01 * X[:200, 0]))


@pytest.mark.parametrize("count", [1, 6, 7])
def test_the_median_is_that_of_numpy(count):
    assert median(X[:count, 0]) == np.median(X[:count, 0])
