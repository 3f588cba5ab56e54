"""How the number in front of a unit is read."""

import pytest

from gesr_jax.problem.knowledge.units import Units, check_units


def rate(text):
    return check_units(Units({"x": "m", "y": "m/s"}, constants={"k": text}), ["x"], "y")[1]["k"]


def test_a_number_before_a_reciprocal_unit_is_not_taken_for_thousands():
    assert rate("0.3 1/min") == pytest.approx(0.005)


def test_a_mixed_fraction_is_refused():
    with pytest.raises(ValueError, match="write one unit"):
        rate("1 1/2 Hz")
