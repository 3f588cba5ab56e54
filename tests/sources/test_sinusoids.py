import numpy as np
import pytest

import gesr_jax
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.sources.base import SearchState
from gesr_jax.sources.sinusoids import Sinusoids, periodogram

RNG = np.random.default_rng(0)
X, FAR = RNG.uniform(0.5, 10, (200, 3)), RNG.uniform(10, 14, (30, 3))
NOISE = RNG.standard_normal(200)


def proposed(columns, y, sigma=None, **options):
    problem, options = check_problem(columns, y, sigma=sigma), check_options(**options)
    search = SearchState(problem, options, lambda: Polisher(Evidence(problem), options, bool))
    return (tree for proposal in Sinusoids().steps(search, {}) for tree in proposal.formulas)


@pytest.mark.parametrize(
    "law",
    [
        lambda a, b, c: 0.3 * a * c + 1e-3 * np.sin(6.1 * a + 2.2 * b),
        lambda a, b, c: 1e-9 * np.exp(-0.2 * b) * np.cos(0.7 * a**2 - 1.9 * c) / a,
        lambda a, b, c: -np.sqrt(4 + c + 2 * np.sin(1.7 * a * b / c + 0.3)),
    ],
)
def test_an_exact_wave_holds_beyond_the_rows_too(law):
    tree = next(proposed(X, law(*X.T)))
    np.testing.assert_allclose(values(tree, FAR.T), law(*FAR.T), rtol=1e-6)


def test_a_phase_that_no_scan_holds_is_connected_from_where_its_terms_are_small():
    def law(a, b, c):
        return a + np.cos(1.9 * a**2 * c - 0.8 * a**3 + 3.1 * b)

    columns = np.random.default_rng(1).uniform(-6, 6, (800, 3))
    tree = next(proposed(columns, law(*columns.T)))
    np.testing.assert_allclose(values(tree, FAR.T), law(*FAR.T), rtol=1e-6)


@pytest.mark.parametrize(
    ("law", "noise"),
    [
        (lambda a, b, c: np.cos(2.2 * a + 1.3 * b - 3.1 * c), 0.5),
        (lambda a, b, c: 12 + np.sin(371.3 * a + 1), 0.3),  # fewer rows than cycles
        (lambda a, b, c: 2 - 2 * np.cos(11 * a) * np.sin(4 * b), 0.1),  # two plane waves
    ],
)
def test_a_noisy_wave_is_met_more_closely_than_its_noise(law, noise):
    *_, tree = proposed(X, law(*X.T) + noise * NOISE)
    assert np.std(values(tree, X.T) - law(*X.T)) < noise / 3


def test_the_noise_beside_a_wave_packet_earns_no_terms():
    t = np.linspace(0, 10, 200)
    packet = np.exp(-(((t - 4) / 1.5) ** 2)) * np.cos(11 * t)
    tree = next(proposed(t[:, None], packet + 0.01 * NOISE))
    assert len(tree.free_values()) == 6  # an offset, a height, a centre, a width, a rate, a phase
    np.testing.assert_allclose(values(tree, t[None]), packet, atol=0.01)


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_few_bad_rows_do_not_hide_a_wave(is_declared):
    wave, sigma = np.sin(X[:, :2] @ [5.7, -3.2]), np.where(np.arange(200) < 16, 4, 0.03)
    tree = next(proposed(X[:, :2], wave + sigma * NOISE, sigma if is_declared else None))
    np.testing.assert_allclose(values(tree, X.T), wave, atol=0.05)


@pytest.mark.parametrize(("origin", "unit"), [(2000, 1), (1.7e9, 1), (0, 1e80), (0, 1e-90)])
def test_a_ring_down_is_found_from_any_origin_and_in_any_unit(origin, unit):
    t = np.arange(200) / 16
    y = unit * np.exp(-0.3 * t) * np.sin(5.7 * t)
    tree = next(proposed(origin + t[:, None], y))
    assert len(tree.free_values()) <= 6
    np.testing.assert_allclose(values(tree, origin + t[None]), y, atol=1e-4 * unit)


def test_replicates_of_a_misfit_are_no_wave():
    rng = np.random.default_rng(3)
    grid = np.array([(a, b) for a in range(1, 9) for b in range(1, 9)], float).repeat(6, axis=0)
    y = rng.standard_normal(64).repeat(6) + 0.1 * rng.standard_normal(len(grid))
    assert list(proposed(grid, y)) == []


def test_rows_on_a_grid_give_the_slowest_of_the_aliases():
    grid = np.array([(x, t) for x in range(14) for t in range(14)], float)
    tree = next(proposed(grid, np.sin(grid @ [2.3, -1.4] + 1)))
    between = X[:, :2]
    np.testing.assert_allclose(
        values(tree, between.T), np.sin(between @ [2.3, -1.4] + 1), atol=1e-6
    )


@pytest.mark.parametrize(
    "y",
    [
        NOISE,
        np.random.default_rng(2).uniform(-1, 1, 200),
        np.sign(NOISE),
        np.tanh(X[:, 0] - X[:, 1]) + 0.05 * NOISE,
        np.zeros(200),
        1e200 * NOISE,
    ],
)
def test_noise_and_smooth_curves_give_no_sinusoid(y):
    assert list(proposed(X, y)) == []


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_a_periodogram_peaks_where_the_plain_sum_does(dimensions):
    coordinates, planted = X.T[:dimensions], np.array([3.1, -1.7, 0.9])[:dimensions]
    signal = np.exp(1j * planted @ coordinates)
    (power,), (found,) = periodogram.peaks(
        signal, coordinates[None], np.full((1, dimensions), 9), 64
    )
    assert (np.abs(found - planted) < np.pi / 2 / periodogram.spreads(coordinates) + 0.01).all()
    assert power == pytest.approx(abs(signal @ np.exp(-1j * found @ coordinates)) ** 2, rel=0.1)


def test_it_keeps_to_the_operators():
    y = np.exp(-0.3 * X[:, 0]) * np.sin(5 * X[:, 1])
    assert list(proposed(X, y, operators=["+", "*", "sin"])) == []
    result = gesr_jax.search(X, X[:, 0], operators=["+", "*"], max_evaluations=100)
    assert "operator sin" in result.skipped["sinusoids"]


def test_a_search_ends_on_it():
    def law(a, b, c):
        return c + 1.5 * np.cos(4.7 * a - 0.6 * b**2)

    config = gesr_jax.Config(sources=(Sinusoids(after=0),))
    result = gesr_jax.search(X, law(*X.T), config=config, max_evaluations=20_000, guidance="none")
    assert result.stop_reason == "exact"
    assert len(result.best.constants) == 3
    np.testing.assert_allclose(result.predict(FAR), law(*FAR.T), rtol=1e-8)
