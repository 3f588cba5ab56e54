import itertools

import numpy as np
import pytest

from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.sources.symmetries.gaussian_process import gradients_of
from gesr_jax.sources.symmetries.reduction import reductions

RNG = np.random.default_rng(0)
X, FAR = RNG.uniform(1, 3, (100, 5)), RNG.uniform(0.3, 9, (50, 5))


def reduced(X, y, **options):
    found = reductions(check_problem(X, y), check_options(**options), [])
    return [None, *found][-1]


@pytest.mark.parametrize("logarithmic", [False, True])
def test_the_surrogates_gradients_are_those_of_finite_differences(logarithmic):
    def law(columns):
        return columns[0] ** 2 * (2 + np.sin(columns[1] - 2 * columns[2] / 3))

    columns = X.T[:3] - np.array([[0], [0], [2]])  # the last one changes sign
    gradients, steps = gradients_of(columns, law(columns), logarithmic), 1e-6 * np.eye(3)[..., None]
    expected = np.array([law(columns + step) - law(columns - step) for step in steps]) / 2e-6
    found = gradients.by_column / gradients.value * law(columns)
    assert np.median(np.abs(found - expected)) < 1e-3 * np.median(np.abs(expected))


@pytest.mark.parametrize(
    ("law", "groups"),
    [
        (lambda a, b, c, d, e: a * b**2 * np.arctan(c * d / e), 1),
        (lambda a, b, c, d, e: a / np.cosh((b - c) / d), 1),
        (lambda a, b, c, d, e: -a * np.arcsinh(np.hypot(b, c) * d) / np.sqrt(e), 1),
        (lambda a, b, c, d, e: e * np.arctan(a * b / 3) * np.arcsinh(c / d), 2),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.002])
def test_a_reduction_holds_far_from_the_rows(law, groups, noise):
    substitution = reduced(
        X, law(*X.T) * (1 + noise * np.random.default_rng(1).standard_normal(100))
    )
    assert len(substitution.groups) == groups

    def gradients(function):
        steps = 1e-6 * np.eye(5)[..., None]
        return (
            np.array([function(FAR.T + step) - function(FAR.T - step) for step in steps]).T / 2e-6
        )

    # What is left of y is a function of the groups if its gradient is a mix of theirs.
    rest = gradients(lambda at: law(*at) / values(substitution.prefactor.tree(), at))
    spans = np.stack(
        [gradients(lambda at, g=g: values(g.tree(), at)) for g in substitution.groups], axis=-1
    )
    mixed = (spans @ np.linalg.pinv(spans) @ rest[..., None])[..., 0]
    np.testing.assert_allclose(mixed, rest, atol=1e-5, rtol=1e-4)


def test_a_law_without_a_symmetry_keeps_its_columns():
    a, b = X.T[:2]
    assert len(reduced(X[:, :2], np.sin(a) + np.exp(b) + a * b**2).groups) == 2


def test_noise_has_no_reduction():
    assert reduced(X, np.random.default_rng(2).standard_normal(100)) is None


def test_a_reduction_keeps_to_the_users_operators():
    y, allowed = X[:, 0] * np.arctan(X[:, 1] / X[:, 2]), ["+", "*", "atan"]
    substitution = reduced(X[:, :3], y, operators=allowed)
    trees = [group.tree() for group in (substitution.prefactor, *substitution.groups)]
    used = {node.token for tree in trees for node in tree.walk() if node.children}
    assert used <= check_options(operators=allowed).operators


def test_a_grid_is_reduced_in_the_order_in_which_it_was_written():
    grid = np.array(list(itertools.product(*(np.linspace(1, 3, count) for count in (16, 10, 10)))))
    assert len(reduced(grid, grid[:, 0] * np.log(1 + grid[:, 1] / grid[:, 2])).groups) == 1


def test_a_difference_is_taken_before_a_ratio_of_its_columns():
    shifted = X + np.array([0, 3, 0, 3, 0])
    _, b, c, d, e = shifted.T
    y = X[:, 0] * np.arctan(2 * (b - c) / (d - e))
    noise = 1 + 1e-3 * np.random.default_rng(1).standard_normal(100)
    assert len(reduced(shifted, y * noise).groups) == 1
