"""What keeps a time limit on many rows and many groups. Clocks play no part here."""

import math

import numpy as np
import pytest

from gesr_jax.engine.checking import check_setup
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.group_constants import GroupConstants
from gesr_jax.problem.options import check_options
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.grouped import GroupPolisher
from gesr_jax.selection.pool import CandidatePool
from gesr_jax.selection.selector import ModelSelector

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (120_000, 1))
NOISE = RNG.normal(0, 0.05, len(X))
GROUPS = np.arange(10_000) % 64


def selector(y, time_limit, **table):
    options = check_options(time_limit=time_limit, prior="uniform", noise="constant")
    return ModelSelector(
        check_setup(check_problem(X[: len(y)], y, **table), options).problem, options
    )


def best_of(selector, *texts):
    finalists = selector.finalists(list(map(parse, texts)), lambda: 0.0)
    return selector.choose(finalists, lambda: 0.0).best


def test_a_short_limit_fits_some_rows_and_scores_all():
    y = 2.37 * X[:, 0] + 1.43 + NOISE
    hurried, patient = selector(y, 0.1), selector(y, 10)
    best, whole = best_of(hurried, "2.3*x0 + 1.5"), best_of(patient, "2.3*x0 + 1.5")
    assert "of the 120,000 rows" in hurried.skipped()["fitting all rows"]
    assert not patient.skipped()
    assert best.loss == pytest.approx(np.mean((best.predict(X) - y) ** 2), rel=1e-9)
    assert best.r2 == pytest.approx(1 - best.loss / y.var(), rel=1e-9)
    np.testing.assert_allclose(
        best.predict(X), np.polyval(np.polyfit(X[:, 0], y, 1), X[:, 0]), atol=2e-3
    )
    assert best.description_length == pytest.approx(whole.description_length, rel=0.01)


@pytest.mark.parametrize("error", [0, 1e-3])
def test_a_row_that_is_not_fitted_still_decides_what_is_exact(error):
    y = 2.5 * X[:, 0]
    unfitted = np.flatnonzero(~np.isin(X[:, 0], selector(y, 0.1).problem.columns[0]))
    y[unfitted[-1]] += error
    _, verdict = CandidatePool(selector(y, 0.1), lambda: math.inf).judge(parse("2.4*x0"))
    assert verdict.exact == (not error)


def test_a_fit_by_group_is_the_fit_over_indicator_columns():
    x, y = X[:10_000, 0], (1 + GROUPS / 9) * X[:10_000, 0] + 3 + NOISE[:10_000]
    problem = check_problem(x[:, None], y, groups=GROUPS).with_indicators()
    evidence = Evidence(problem)
    fitted = evidence.fit(GroupConstants.of(problem).varied(parse("1.1*x0 + 2.2"), [0]))
    design = np.column_stack([np.eye(64)[GROUPS] * x[:, None], np.ones(len(x))])
    expected, squares, *_ = np.linalg.lstsq(design, y)
    np.testing.assert_allclose(fitted.tree.free_values(), expected, rtol=1e-8)
    assert fitted.loss == pytest.approx(squares[0] / y.var() / len(y))
    jacobian = fitted.r_factor[:, :-1] * evidence.unit
    np.testing.assert_allclose(jacobian.T @ jacobian, design.T @ design, atol=1e-6)


@pytest.mark.parametrize(("spread", "count"), [(0, 2), (0.05, 65)])
def test_with_no_time_left_only_the_constants_that_differ_vary(spread, count):
    y = (2.37 + spread * GROUPS) * X[:10_000, 0] + 1.43 + NOISE[:10_000]
    best = best_of(selector(y, 2, groups=GROUPS), "2.3*x0 + 1.5")
    assert len(best.constants) == count
    assert best.loss == pytest.approx(0.05**2, rel=0.05)


def test_a_rewrite_of_the_median_group_carries_over_to_all():
    chooser = selector(NOISE[:10_000], 2, groups=GROUPS)
    polisher = GroupPolisher(chooser.strict, chooser.options, lambda: False)
    tree = polisher.group_constants.varied(parse("1.3*(1.7*x0 + 0.9*x0) + 0.4"), [1])
    tree = tree.with_free_values([1.3, *np.linspace(-2, 5, 64), 0.9, 0.4])
    smaller, columns = polisher.smallest_form(tree), chooser.sample.columns
    assert (polisher.size(smaller), len(smaller.free_values())) == (5, 65)
    np.testing.assert_allclose(values(smaller, columns), values(tree, columns), atol=1e-9)


def test_evolution_sees_few_groups_only_where_they_have_many_rows():
    def seen(rows):
        problem = check_problem(X[:rows], GROUPS[:rows], groups=GROUPS[:rows])
        few = problem.of_few_groups(8, 1000)
        np.testing.assert_array_equal(np.take(few.group_labels, few.groups), few.y)
        return len(few.group_labels)

    assert (seen(640), seen(4000), seen(10_000)) == (64, 16, 8)
