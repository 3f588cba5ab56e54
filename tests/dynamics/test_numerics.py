import itertools

import numpy as np
import pytest
from scipy.integrate import quad

from gesr_jax.dynamics.pieces import Pieces
from gesr_jax.dynamics.record import Run
from gesr_jax.dynamics.smoothing import smoothed
from gesr_jax.dynamics.stencils import differentiator, stencils
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.selection.evidence import Evidence
from gesr_jax.sources.sparse_regression import short_sums


def pieces_of(t, x):
    return Pieces(Run.plain(t, x[None], 1), [slice(0, 60), slice(60, len(t))])


@pytest.mark.parametrize("seed", range(4))
def test_stencils_integrate_and_differentiate_at_random_times(seed):
    t = np.sort(np.random.default_rng(seed).uniform(0, 4, 200))
    pieces = pieces_of(t, np.sin(t))
    first, second = stencils(pieces, 1), stencils(pieces, 2)
    exact = [quad(np.cos, a, b)[0] for a, b in itertools.pairwise(t)]
    np.testing.assert_allclose(first.integral @ np.cos(t), np.delete(exact, 59), atol=1e-6)
    np.testing.assert_allclose(second.integral @ -np.sin(t), second.difference @ np.sin(t), 0, 1e-6)
    np.testing.assert_allclose(differentiator(pieces) @ np.sin(t), np.cos(t), atol=2e-3)


@pytest.mark.parametrize("noise", [0.002, 0.02, 0.2])
def test_smoothing_follows_the_noise(noise):
    t = np.linspace(0, 20, 1000)
    x = np.sin(t) + noise * np.random.default_rng(0).standard_normal(1000)
    smooth = smoothed(pieces_of(t, x), 1)
    assert smooth.noise[0] == pytest.approx(noise, rel=0.1)
    assert np.std(smooth.curves[0, 0] - np.sin(t)) < noise / 3
    assert not smooth.is_straight[0]


@pytest.mark.parametrize("seed", range(4))
def test_the_best_sum_is_that_of_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    X, names = rng.uniform(1, 3, (80, 2)), ("a", "b")
    terms = [
        parse(text, names) for text in ("a", "b", "a*b", "a**2", "b**2", "a/b", "sin(a)", "b/a")
    ]
    table = np.array([values(term, X.T) for term in terms])
    y = rng.uniform(1, 2, 3) @ table[rng.choice(8, 3, replace=False)] + rng.normal(0, 1e-3, 80)
    (best,) = short_sums(terms, Evidence(check_problem(X, y)), 1)
    least = min(
        np.linalg.lstsq(table[[*subset]].T, y)[1][0]
        for subset in itertools.combinations(range(8), 3)
    )
    assert np.sum((values(best, X.T) - y) ** 2) == pytest.approx(least)
