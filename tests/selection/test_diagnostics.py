"""Diagnostics name what was planted in a table, and seldom anything in a sound one."""

import numpy as np
import pytest

from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import thawed
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.results.formula import make_formula
from gesr_jax.selection import error_bars
from gesr_jax.selection.diagnostics import diagnosed
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.other_losses import LossEvidence

X = np.linspace(1, 10, 40)
NOISE = np.random.default_rng(0).normal(size=40)


def said(text, columns, y, loss=None, **rows):
    problem = check_problem(columns, y, **rows)
    evidence = LossEvidence(problem, loss) if loss else Evidence(problem)
    tree = evidence.fit(thawed(parse(text, problem.names))).tree
    formula = make_formula(tree, problem, error_bars.of_found(tree, evidence), loss=loss)
    return " ".join(diagnosed(formula, evidence).diagnostics)


def test_a_pattern_is_traced_to_the_column_that_the_formula_lacks():
    other = np.random.default_rng(1).uniform(size=40)
    found = said("1.5*x + 0.5", {"x": X, "humidity": other}, X + 4 * other**2 + 0.5 * NOISE)
    assert "along humidity" in found


def test_drifting_errors_are_called_correlated():
    assert "correlated along x" in said("1.5*x + 0.5", {"x": X}, X + np.cumsum(NOISE))


@pytest.mark.parametrize(("sigma", "words"), [(0.3, "far above 1"), (3, "far below 1")])
def test_wrong_error_bars_show_in_chi_square(sigma, words):
    assert words in said("1.5*x + 0.5", {"x": X}, X + NOISE, sigma=sigma)


def test_a_row_that_decides_the_fit_is_named_by_its_values():
    far = said("1.5*x + 0.5", {"x": np.append(X, 900)}, np.append(NOISE, 77))
    assert "x = 900, y = 77 decides" in far
    outlier = said("1.5*x + 0.5", {"x": X}, np.append((X + NOISE)[:-1], 30))
    assert "x = 10, y = 30 is an outlier" in outlier


def test_a_pole_is_reported_unless_the_fit_is_exact():
    y = 2 / (X - 5.04)
    assert "pole" in said("2.1/(x - 5.04)", {"x": X}, y + 0.1 * NOISE)
    assert not said("2.1/(x - 5.04)", {"x": X}, y, sigma=0.1)


def test_a_power_law_over_decades_has_no_pole():
    a, mass = 10 ** np.random.default_rng(3).uniform(0, 5, (2, 40))
    y = np.sqrt(a**3 / mass) + NOISE
    assert "pole" not in said("1.1*sqrt(a**3/M)", {"a": a, "M": mass}, y)


def test_sound_tables_seldom_raise_an_alarm():
    rng, alarms = np.random.default_rng(2), 0
    for _ in range(30):
        x = rng.uniform(0, 4, 30)
        y = 3 * np.exp(-x) + rng.normal(0, 0.1, 30)
        alarms += bool(said("2.5*exp(-0.9*x)", {"x": x}, y, sigma=0.1))
        outcomes = rng.random(30) < 1 / (1 + np.exp(2 - x))
        alarms += bool(said("0.5*x - 1.5", {"x": x}, outcomes, Loss("logistic")))
    assert alarms <= 4
