from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import gesr_jax
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.problem import problem as former_home, transforms
from gesr_jax.problem.checking import check_problem

X, Y = np.arange(12.0).reshape(6, 2), np.arange(6.0)
SUBSTITUTION = pd.DataFrame(X, columns=["mass", "speed"])


def changed(array, index, value):
    array = np.array(array, object if isinstance(value, str) else None)
    array[index] = value
    return array


@pytest.mark.parametrize(
    "table",
    [
        X.tolist(),
        X.astype(np.uint8),
        X.astype(np.float16),
        np.asfortranarray(X).astype(np.longdouble),
        [[Decimal(a), Fraction(b)] for a, b in X],
        SUBSTITUTION.astype({"mass": "Int64", "speed": "Float32"}),
        {"a": X[:, 0].tolist(), "b": pd.Series(X[:, 1])},
    ],
)
def test_any_numeric_table_is_read_alike(table):
    problem = check_problem(table, pd.DataFrame({"y": Y}))
    np.testing.assert_array_equal(problem.columns, X.T)
    np.testing.assert_array_equal(problem.y, Y)


@pytest.mark.parametrize(
    ("table", "y", "message"),
    [
        (changed(X, (4, 1), np.nan), Y, "Column 'x1' of X holds NaN .* row 4"),
        (SUBSTITUTION.replace(5.0, np.inf), Y, "Column 'speed' of X holds infinity in row 2"),
        (SUBSTITUTION.astype("Int64").replace(2, pd.NA), Y, "'mass' of X holds NaN .* row 1"),
        (np.ma.masked_equal(X, 3), Y, "'x1' of X holds NaN .* row 1"),
        (X, changed(Y, 5, -np.inf), "y holds infinity in row 5"),
        (changed(X, (3, 0), "n/a").tolist(), Y, "'x0' of X holds text in row 3"),
        (SUBSTITUTION.assign(site=list("abcdef")), Y, "'site' of X has 6 different labels"),
        (SUBSTITUTION.assign(day=pd.date_range("2020", periods=6)), Y, "'day' of X holds dates"),
        (X + 1j, Y, "complex"),
        (X, Y * 1e-310, "y is below 1e-280"),
        (X, Y[:5], "X has 6 rows but y has 5"),
        (X, X, "y must have one value a row"),
        (Y, Y, r"reshape\(-1, 1\)"),
        ([[1, 2], [3]], [1, 2], "Row 1 of X"),
        (X[:0], Y[:0], "no rows"),
        (X[:, :0], Y, "no columns"),
        (np.ones((6, 257)), Y, "257 columns; the limit is 256"),
        (SUBSTITUTION.set_axis(["a", "a"], axis=1), Y, "2 columns named 'a'"),
    ],
)
def test_bad_data_is_refused_by_place(table, y, message):
    with pytest.raises(ValueError, match=message):
        gesr_jax.search(table, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timelimit": 1}, "no option 'timelimit'. Did you mean 'time_limit'"),
        ({"time_limit": 0}, "time_limit"),
        ({"time_limit": float("nan")}, "time_limit"),
        ({"max_evaluations": 2.5}, "max_evaluations"),
        ({"max_size": 65}, "max_size .* to 64"),
        ({"seed": -1}, "seed"),
        ({"operators": ["+", "sine"]}, "unknown 'sine'. Did you mean 'sin'"),
        ({"operators": "+-"}, "operators must be a list"),
        ({"operators": []}, "operators is empty"),
        ({"backend": "abacus"}, "backend"),
        ({"fitter": "newton"}, "fitter must be one of"),
        ({"polish": "no"}, "polish"),
        ({"weights": -Y}, "weights is negative in row 1"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gesr_jax.search(X, Y, **options)


@pytest.mark.parametrize("target_transform", transforms.TargetTransform)
def test_a_view_is_near_unit_size_and_maps_back(target_transform):
    rng = np.random.default_rng(0)
    table = rng.uniform(1, 2, (50, 3)) * [1e-60, 1, 1] + [0, 1e9, 0]
    size = (
        3 if target_transform is transforms.TargetTransform.EXP else 1e80
    )  # only a logarithm is exponentiated
    problem = check_problem(table, -size * rng.uniform(1, 2, 50))
    transform = transforms.make_transform(problem, target_transform=target_transform)
    columns, target, *_ = transform.arrays(problem)
    assert np.abs(columns).max(axis=1).min() > 0.1 and np.abs(columns).max() < 10
    np.testing.assert_array_equal(columns[2], table[:, 2].astype(np.float32))

    program = parse("x0 + x1 * x1 + x2")
    table[:, 2] += (target - 0.3) / 2 - values(program, columns.astype(float))  # make it exact
    np.testing.assert_allclose(
        values(transform.to_user(program, 2, 0.3), table.T), problem.y, rtol=1e-5
    )


def test_one_float32_column_does_not_loosen_what_counts_as_exact():
    single = (X[:, 1] / 3).astype(np.float32)
    assert check_problem({"a": X[:, 0], "junk": single}, Y).precision < 1e-12
    assert check_problem(X, single).precision > 1e-7


def test_check_problem_is_still_where_release_0_3_0_had_it():
    assert former_home.check_problem is check_problem
    assert not hasattr(former_home, "check_problems")


def test_the_largest_group_keeps_its_error_bars():
    x, sigma = np.arange(8.0), np.array([0.1, 0.2, 0.1, 0.3, 0.1, 5, 7, 9])
    problem = check_problem(x[:, None], x**2, sigma=sigma, groups=list("aaaaabbb"))
    group = problem.of_largest_group()
    np.testing.assert_allclose(group.sigma / np.sqrt(group.weights), sigma[:5])
