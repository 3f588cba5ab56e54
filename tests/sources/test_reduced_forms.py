"""Sources that search a noisy table in the variables that symmetries or units have shown."""

import numpy as np
import pytest

from gesr_jax.engine.schedule import SourceSchedule
from gesr_jax.kernels import cpu
from gesr_jax.language import operators as op
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression
from gesr_jax.problem.options import check_options
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.sources.base import SearchState
from gesr_jax.sources.enumeration import Enumeration
from gesr_jax.sources.enumeration.least_squares import likeliest_pairs
from gesr_jax.sources.exhaustive import SmallFunctions
from gesr_jax.sources.symmetries import SymmetryDetection
from gesr_jax.sources.textbook import TextbookForms

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (80, 3))
FAR = np.column_stack([RNG.uniform(1, 3, 20), RNG.uniform(6, 9, 20), RNG.uniform(1, 1.5, 20)])
NOISE = RNG.standard_normal(80)
RATIO = ChangeOfVariables((Expression(parse("x1/x2")),), Expression(parse("x0")))


def noisy(law, level=1e-3):
    y = values(parse(law), X.T)
    return check_problem(X, y + level * y.std() * NOISE)


def state_of(problem, reduction=None):
    options = check_options()
    polisher = Polisher(Evidence(problem), options, lambda: False)
    return SearchState(problem, options, lambda: polisher, reduction)


def holds_far_from_the_rows(tree, law, tolerance):
    return np.allclose(values(tree, FAR.T), values(parse(law), FAR.T), rtol=tolerance, atol=0)


def proposed(schedule):
    schedule.start_due(10**6)
    found = []
    while not schedule.is_done:
        found += [tree for proposal in schedule.step() for tree in proposal.formulas]
    return found


@pytest.mark.parametrize(
    "law",
    [
        "2.7*x0*(tanh(x1/x2) - x1/x2)",
        "0.4*x0*(log(1 + x1/x2) + 2)*x1/x2",
        "1.9*x0*(sin(x1/x2) + 1.37)/(1 + x1/x2)",
    ],
)
def test_the_likeliest_pair_under_noise_is_the_law(law):
    first, *_ = likeliest_pairs(noisy(law), RATIO, check_options())
    assert holds_far_from_the_rows(first, law, 5e-3)


def test_a_noisy_pair_keeps_to_the_users_operators():
    options = check_options(operators=["+", "*", "/", "exp"])
    found = likeliest_pairs(noisy("x0*tanh(x1/x2)"), RATIO, options)
    assert found
    tokens = {n.token for tree in found for n in tree.walk() if n.children}
    assert tokens <= options.operators | {op.SUB.token}  # which any result may use


def test_noisy_pairs_are_tried_only_after_a_reduction():
    problem = noisy("x0*(1 - exp(-x1/x2))")
    assert proposed(SourceSchedule([Enumeration()], state_of(problem, RATIO)))
    assert not proposed(SourceSchedule([Enumeration()], state_of(problem)))


@pytest.mark.skipif(bool(cpu.why_missing()), reason="the C++ kernel is not built")
def test_textbook_forms_wait_for_a_symmetry_and_take_its_group():
    wide, far = (np.column_stack([table, table[::-1, 0]]) for table in (X, FAR))
    law = parse("x0*x2*(1 - exp(-0.43*x1*x3/x2**2))")
    y = values(law, wide.T)
    problem = check_problem(wide, y + 1e-3 * y.std() * NOISE)
    found = proposed(SourceSchedule([SymmetryDetection(), TextbookForms()], state_of(problem)))
    truth = values(law, far.T)
    assert any(np.allclose(values(tree, far.T), truth, rtol=1e-2) for tree in found)


def test_a_pair_with_round_ratios_has_one_free_constant():
    first, *_ = likeliest_pairs(noisy("2.7*x0*(tanh(x1/x2) - x1/x2)"), RATIO, check_options())
    assert np.abs(first.free_values()) == pytest.approx([2.7], rel=1e-3)


@pytest.mark.skipif(bool(cpu.why_missing()), reason="the C++ kernel is not built")
@pytest.mark.parametrize(
    "law", ["x0*sqrt(x1/x2)*sin(0.9*sqrt(x1/x2))", "x0*x2/x1/log(1.4 + x1/x2)"]
)
def test_small_formulas_are_tried_in_the_single_variable_times_a_power_of_it(law):
    found = proposed(SourceSchedule([SmallFunctions()], state_of(noisy(law, 1e-4), RATIO)))
    assert any(holds_far_from_the_rows(tree, law, 5e-3) for tree in found)


@pytest.mark.skipif(bool(cpu.why_missing()), reason="the C++ kernel is not built")
def test_small_functions_take_no_root_unless_the_user_allows_it():
    problem = noisy("x0*sqrt(x1/x2)*exp(-0.7*x1/x2)")
    options = check_options(operators=["+", "-", "*", "/", "exp"])
    polisher = Polisher(Evidence(problem), options, lambda: False)
    state = SearchState(problem, options, lambda: polisher, RATIO)
    found = proposed(SourceSchedule([SmallFunctions()], state))
    assert found and not [n for t in found for n in t.walk() if n.token == op.SQRT.token]
    assert not [n for t in found for n in t.walk() if n.token == op.FROZEN and n.value % 1]
