"""The parts of multiple shooting, each against a closed form or dense linear algebra."""

import math

import numpy as np
import pytest
from scipy.linalg import expm

from gesr_jax.dynamics.field import VectorField
from gesr_jax.dynamics.grid import Grid
from gesr_jax.dynamics.integrator import Integrator
from gesr_jax.dynamics.linearisation import Links, Smoother
from gesr_jax.dynamics.pieces import Pieces
from gesr_jax.dynamics.record import Roles, Run
from gesr_jax.engine.clock import Clock
from gesr_jax.language.parsing import parse_named

T = np.sort(np.random.default_rng(0).uniform(0, 6, 40))
MATRIX = np.array([[-0.3, 1.7], [-0.8, 0]])


def linear_system():
    path = np.array([expm(MATRIX * t) @ [2, 0] for t in T]).T
    pieces = Pieces.of([Run.plain(T, path, 2)])
    grid = Grid(Roles(("x", "y"), (), (), True), pieces, np.zeros((0, len(T))), [0])
    first, second = (parse_named(text, "xy", None)[0] for text in ("a*x + b*y", "c*x"))
    trees = [first.with_free_values([0, 1]), second.with_free_values([2])]
    return grid, VectorField(trees, np.array([-0.3, 1.7, -0.8]), grid, is_precise=True)


def links(grid, field, steps):
    blocks = field.blocks(field.constants, grid.guess, np.full(len(field.chunks), steps))
    (flow,) = Integrator(Clock(math.inf))([blocks])
    return field.links(field.constants, grid.guess, flow)


def test_links_and_their_derivatives_are_those_of_the_matrix_exponential():
    grid, field = linear_system()
    defects, transitions, effects = links(grid, field, 8)
    nudge, sizes = np.array([[0, 1e-6], [0, 0]]), grid.sizes
    for node in range(1, len(grid.t)):
        span, before = grid.spans[node], grid.guess[:, node - 1]
        exact = expm(MATRIX * span)
        wanted = (grid.guess[:, node] - exact @ before) / sizes
        np.testing.assert_allclose(defects[node], wanted, atol=1e-9)
        np.testing.assert_allclose(transitions[node], exact * np.outer(1 / sizes, sizes), atol=1e-8)
        slope = (expm((MATRIX + nudge) * span) - expm((MATRIX - nudge) * span)) @ before / 2e-6
        np.testing.assert_allclose(effects[node, :, 1], slope / sizes, atol=1e-8)


def test_the_integrator_has_order_five():
    grid, field = linear_system()
    coarse, fine, finest = (links(grid, field, steps)[0] for steps in (1, 2, 32))
    ratio = np.abs(coarse - finest).max() / np.abs(fine - finest).max()
    assert np.log2(ratio) == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize("variance", [0, 0.3])
def test_the_smoother_gives_the_gaussian_marginal_likelihood(variance):
    rng, count, width = np.random.default_rng(0), 7, 3
    transitions = np.eye(width) + 0.3 * rng.normal(size=(count, width, width))
    variances = np.full((count, width), float(variance))
    transitions[0], variances[0] = 0, 4
    weights = rng.uniform(5, 20, (count, width)) * (rng.random((count, width)) < 0.7)
    pushes, errors = rng.normal(size=(2, count, width))
    smoother = Smoother(Links(pushes, transitions, None, variances), weights)
    moves, residuals = smoother.solve(pushes[..., None], errors)

    chain = np.eye(count * width)
    for node in range(1, count):
        rows, before = (slice(i * width, (i + 1) * width) for i in (node, node - 1))
        chain[rows, before] = -transitions[node]
    follow, seen = np.linalg.inv(chain), np.diag(weights.ravel())
    mean, prior = follow @ pushes.ravel(), follow @ np.diag(variances.ravel()) @ follow.T
    covariance = np.eye(count * width) + seen @ prior @ seen
    misfit, gain = seen @ (mean + errors.ravel()), prior @ seen @ np.linalg.inv(covariance)
    assert np.sum(residuals**2) == pytest.approx(misfit @ np.linalg.solve(covariance, misfit))
    assert smoother.log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1] / 2)
    np.testing.assert_allclose(moves.ravel(), mean - gain @ misfit, atol=1e-9)
    posterior = (prior - gain @ seen @ prior)[:width, :width]
    np.testing.assert_allclose(smoother.covariances(np.array([0]))[0], posterior, atol=1e-9)
