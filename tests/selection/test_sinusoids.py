"""The penalties on sinusoids: selection keeps true cycles, and drops aliases and imitations."""

import math

import numpy as np
import pytest
from choosing import choose
from scipy import ndimage

import gesr_jax
from gesr_jax.algebra.limits import with_parabolas
from gesr_jax.language.parsing import parse
from gesr_jax.language.printing import to_text
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.selection.frequencies import PART_CYCLE_PRICE, has_alias, price_of_frequencies
from gesr_jax.selection.selector import ModelSelector

X, NOISE = np.linspace(0.2, 6, 30), np.random.default_rng(0).standard_normal(30)


def test_a_weak_second_cycle_is_not_taken_for_errors_that_hide_the_first():
    x, errors = np.arange(170.0), np.random.default_rng(0).standard_normal(170)
    y = 9 + 1.5 * np.cos(0.61 * x) + 0.8 * np.cos(0.13 * x) + 0.8 * np.cos(0.22 * x) + errors
    assert choose(["9.1 + 1.4*cos(0.61*x0)", "9.1 + 0.01*x0"], x, y).best.r2 > 0.3


def test_each_sinusoid_that_shows_no_whole_cycle_pays_for_that():
    def price(text):
        return price_of_frequencies(parse(text), X[None])

    assert price("sin(2.1*x0) + cos(3.3*x0)") == price("sin(2.1*x0)") > price("sin(x0)") == 0
    assert price("sin(0.3*x0)") - price("sin(2.1*x0)") == pytest.approx(PART_CYCLE_PRICE)
    assert price("sin(0.3*x0) + cos(0.3*x0)") == price("sin(0.3*x0)")
    assert price("sin(1.1*cos(0.3*x0))") - price("sin(0.3*x0)") == pytest.approx(PART_CYCLE_PRICE)


def test_a_squared_sinusoid_is_written_at_its_own_frequency():
    x = np.linspace(0, 20, 60)
    y = 3.3 * np.cos(1.7 * x) + 7.7 + 0.05 * np.random.default_rng(0).standard_normal(60)
    best = choose(["6.6*cos(0.85*x0)**2 + 4.4"], x, y).best
    assert gesr_jax.metrics.tree_edit_distance(best, "3.3*cos(1.7*x0) + 7.7") == 0


def test_a_sawtooth_that_reads_the_digits_of_a_column_is_no_law():
    y = 2 * X + 0.5 * np.arcsin(np.cos(91.7 * X))
    front = choose(["2*x0 + 0.5*asin(cos(91.7*x0))", "1.9*x0"], X, y).front
    assert not any("asin" in str(formula) for formula in front)
    y = 2 * X + 0.5 * np.arcsin(np.cos(3.7 * X))
    assert choose(["2*x0 + 0.5*asin(cos(3.7*x0))", "1.9*x0"], X, y).best.loss < 1e-20


def test_nor_is_a_wave_that_is_bent_into_such_a_sawtooth():
    pixels = np.random.default_rng(0).integers(0, 450, 26)
    y = 2 * pixels / 450 + 0.3 * NOISE[:26]
    x = (pixels + 0.2 * y) / 450  # read off a plot whose axes are slightly skewed
    sawtooth = "0.9 + 1.6*tan(1413.7*x0 - 0.6) + 0.01*x0"
    for text in (sawtooth, "0.9 + 1.6*sin(2827.4*x0 - 1.2)/(cos(2827.4*x0 - 1.2) + 1.01)"):
        assert not any(has_alias(f.tree, x[None]) for f in choose([text, "2*x0"], x, y).front)


SEASONS = (np.arange(6.0)[:, None] + np.linspace(0, 0.4, 10)).ravel()
NIGHTS = np.random.default_rng(0).uniform(0, 500, 200)


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("1/(1.3 + sin(6.283*x0))", SEASONS),
        ("log(1.3 + sin(6.283*x0))", NIGHTS),
        ("1.3 + 0.01*x0*sin(6.283*x0)", NIGHTS[:60]),
    ],
)
def test_a_wave_that_is_seen_in_seasons_or_on_many_rows_or_is_plain_is_kept(text, x):
    tree = parse(text)
    assert has_alias(tree, x[None])
    y = values(tree, x[None]) + np.random.default_rng(1).normal(0, 0.01, len(x))
    assert choose([text, "1.9*x0"], x, y).best.r2 > 0.99


def test_runs_of_rows_that_show_no_cycle_alias_the_sinusoid():
    sinusoid, years = parse("sin(6.2832*x0)"), np.arange(6.0)[:, None]
    assert has_alias(sinusoid, (years + np.linspace(0, 0.2, 5)).reshape(1, -1))
    assert not has_alias(sinusoid, (years + np.linspace(0, 0.8, 5)).reshape(1, -1))
    assert not has_alias(sinusoid, np.array([[0, 0.3, 0.6, 0.9, 50, 50.3, 50.6]]))


def test_a_sinusoid_that_shows_one_trough_gives_way_to_the_parabola():
    x = np.linspace(400, 500, 30)
    y = 3.1 / ((x - 451.3) ** 2 + 31.7) * (1 + 0.01 * NOISE)
    best = choose(["7.6e-5/(cos(0.006961*x0) + 1.00077)"], x, y).best
    assert gesr_jax.metrics.tree_edit_distance(best, "3.1/((x0 - 451.3)**2 + 31.7)") == 0


@pytest.mark.parametrize("text", ["sin(0.31*x0 + 0.6)", "cos(0.31*x0 + 2.2)", "sin(3.8 + 0.3*x0)"])
def test_the_parabola_is_the_taylor_series_at_the_nearest_extreme(text):
    sinusoid = parse(text)
    parabola = with_parabolas(sinusoid, X[None])
    errors = values(parabola, X[None]) - values(sinusoid, X[None])
    distances = np.arccos(np.abs(values(sinusoid, X[None])))
    assert not any(name in to_text(parabola) for name in ("sin", "cos"))
    assert np.all(np.abs(errors) <= distances**4 / 24 + 1e-12)
    assert with_parabolas(sinusoid, 4 * X[None]) == sinusoid


@pytest.mark.parametrize(("misfit", "is_chosen"), [(0, True), (1, False)])
def test_a_slow_sinusoid_must_explain_more_than_the_smooth_misfit_that_it_leaves(misfit, is_chosen):
    rng = np.random.default_rng(0)
    columns = rng.uniform(0, 1, (2, 1000))
    field = ndimage.gaussian_filter(rng.standard_normal((200, 200)), 4)
    bumps = ndimage.map_coordinates(field / field.std(), 199 * columns, order=1)
    errors = bumps if misfit else rng.standard_normal(1000)
    y = 31 * columns[1] + 0.8 * np.sin(21.3 * columns[0]) + errors
    selector = ModelSelector(check_problem(columns.T, y), check_options(max_evaluations=1))
    finalists = [parse("31.1*x1"), parse("31.1*x1 + 0.8*sin(21.3*x0)")]
    assert ("sin" in str(selector.choose(finalists, lambda: math.inf).best)) == is_chosen


def test_replicates_do_not_make_an_alias_a_law():
    days = np.repeat(np.arange(7.0, 100, 7), 20)
    errors = np.random.default_rng(0).standard_normal(len(days))
    y = 0.31 * days + 1.1 * np.sin(1.3 * days) + errors
    assert "sin" not in str(choose(["0.31*x0", "0.31*x0 + 1.1*sin(1.3*x0)"], days, y).best)


@pytest.mark.parametrize(
    ("text", "depth"),
    [
        ("2.2*x0*(sin(0.9*x0) + 1.3) + 0.4", 0),
        ("2.2/sin(0.9*x0)**4", 0),
        ("2.2/(sin(0.9*x0) + 1.3)", 1),
        ("2.2/(x0*((sin(0.9*x0) + 1.3)**2 - 0.1) + 0.7)", 2),
    ],
)
def test_a_sinusoid_short_of_a_cycle_pays_for_each_sum_that_is_bent_around_it(text, depth):
    plain = price_of_frequencies(parse("sin(0.9*x0)"), X[None])
    assert price_of_frequencies(parse(text), X[None]) == plain + depth * PART_CYCLE_PRICE
    assert price_of_frequencies(parse(text), 2 * X[None]) == plain


def test_an_orbit_that_is_seen_once_around_keeps_its_cosine():
    angle = np.radians(np.arange(0, 360, 15))
    y = 1.5 / (1 + 0.5 * np.cos(angle - 0.7)) + 0.02 * NOISE[:24]
    finalists = ["1.51/(1 + 0.51*cos(x0 - 0.7))", "0.9 + 2.1/((x0 - 3.8)**2 + 1.1)"]
    assert choose(finalists, angle, y).best.r2 > 0.998


def test_a_daily_cycle_is_found_from_replicates_in_working_hours():
    hours = np.repeat((24 * np.arange(6)[:, None] + np.arange(8.0, 17)[None]).ravel(), 10)
    errors = np.random.default_rng(0).standard_normal(len(hours))
    y = 10.3 + 3.1 * np.sin(0.2618 * hours + 0.4) + errors
    assert choose(["10.3 + 3.1*sin(0.2618*x0 + 0.4)"], hours, y).best.r2 > 0.5


def test_a_cycle_is_kept_while_a_second_is_yet_to_be_found():
    t = np.linspace(0, 20, 1000)
    errors = 0.1 * np.random.default_rng(0).standard_normal(1000)
    y = 0.5 * t + 1.1 * np.sin(2.3 * t + 0.4) + np.sin(3.7 * t) + errors
    assert choose(["0.51*x0", "0.51*x0 + 1.1*sin(2.3*x0 + 0.4)"], t, y).best.r2 > 0.93


def test_an_unlikely_chirp_does_not_displace_two_cycles_from_the_front():
    t, chirp = np.arange(1.0, 121), "5.3*cos(0.52*x0) + cos(x0**0.72) + 10.3"
    y = values(parse(chirp), t[None]) + 1.2 * np.random.default_rng(0).standard_normal(120)
    ranked = choose(["5.3*cos(0.52*x0) + 0.7*cos(0.23*x0 + 4.9) + 10.3", chirp], t, y)
    assert ranked.front[-1].size > ranked.best.size
    assert not any("**" in str(formula) for formula in ranked.front)
    assert any("**" in str(formula) for formula in ranked.candidates)
