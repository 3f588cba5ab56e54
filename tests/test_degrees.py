"""Laws of an angle that is given in degrees."""

import numpy as np
import pytest
import sympy
from oracles import python_value

import gesr_jax
from gesr_jax.kernels import cpu
from gesr_jax.language.degrees import with_degrees
from gesr_jax.language.parsing import parse
from gesr_jax.language.printing import to_text
from gesr_jax.selection.frequencies import price_of_frequencies

ANGLES = np.linspace(5, 80, 12)
NOISE = np.random.default_rng(0).standard_normal(24)
needs_kernel = pytest.mark.skipif(bool(cpu.why_missing()), reason="the sources need the kernel")


def best_for(x, clean):
    y = clean + 0.01 * clean.std() * NOISE[: len(x)]
    options = {"max_evaluations": 200_000, "guidance": "none", "progress": False}
    return gesr_jax.search(x[:, None], y, **options).best, y


@needs_kernel
@pytest.mark.parametrize("shape", ["cos(pi/180*x0)**2", "sin(pi/90*x0)"])
def test_a_part_of_a_cycle_is_reported_as_a_function_of_the_angle(shape):
    column = python_value(shape, ANGLES[:, None])
    best, y = best_for(ANGLES, 410 * column)
    scale, rest = str(best).split("*", 1)
    assert rest == shape and float(scale) == pytest.approx(column @ y / (column @ column), rel=1e-4)
    assert best.sympy().has(sympy.pi)


@needs_kernel
def test_a_year_keeps_its_fitted_period():
    days = np.linspace(5, 355, 24)
    best, _ = best_for(days, 11 - 9 * np.cos(2 * np.pi / 365.25 * days - 0.3))
    assert "cos" in str(best) and "pi" not in str(best)


@needs_kernel
def test_a_saturation_over_the_range_of_an_angle_gets_no_wave():
    best, _ = best_for(ANGLES, 60 * ANGLES / (ANGLES + 40))
    assert not best.sympy().has(sympy.sin, sympy.cos)


@pytest.mark.parametrize(
    ("text", "highest", "converted"),
    [
        ("sin(0.3 - 0.016*x0)", 80, "sin(0.3 - pi/180*x0)"),
        ("sin(0.025*x0)", 80, "sin(0.025*x0)"),
        ("sin(exp(0.017*x0))", 80, "sin(exp(0.017*x0))"),
        ("sin(0.017*x0)", 10, "sin(0.017*x0)"),
        ("sin(0.0086*x0)**2", 355, "sin(0.0086*x0)**2"),
    ],
)
def test_only_a_frequency_near_that_of_degrees_is_converted(text, highest, converted):
    assert to_text(with_degrees(parse(text), np.linspace(0, highest, 9)[None])) == converted


def test_a_fitted_phase_does_not_make_the_sine_of_an_angle_a_fitted_wave():
    radians = np.radians(ANGLES)[None]
    assert price_of_frequencies(parse("sin(x0 - 0.3)"), radians) == 0
    assert price_of_frequencies(parse("sin(1.1*x0 - 0.3)"), radians) > 20
