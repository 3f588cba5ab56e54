"""The sources for what measured curves hold. Evolution has too small a budget here to help."""

import dataclasses

import numpy as np
import pytest
from oracles import python_value
from scipy import optimize

from gesr_jax.kernels import cpu
from gesr_jax.language.parsing import parse
from gesr_jax.language.printing import to_text
from gesr_jax.language.tree import from_preorder, values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.refit import VariableProjection
from gesr_jax.sources.base import SearchState
from gesr_jax.sources.components import Components
from gesr_jax.sources.exhaustive import ExhaustiveSearch, every_formula
from gesr_jax.sources.sparse_regression import best_additions
from gesr_jax.sources.term_library import TermLibrary
from gesr_jax.sources.textbook import TextbookForms

X = np.linspace(1, 90, 80)[:, None]
NOISE = np.random.default_rng(0).standard_normal(80)


def proposals(source, y, table=X, **options):
    problem, options = check_problem(table, y), check_options(**options)
    knowledge = dataclasses.replace(problem.knowledge, prior=options.prior)
    problem = dataclasses.replace(problem, knowledge=knowledge)
    polisher = Polisher(Evidence(problem), options, lambda: False)
    steps = source.steps(SearchState(problem, options, lambda: polisher), {})
    return [polisher.fit(tree) for proposal in steps for tree in proposal[0]]


def is_as_good_as_the_law(found, law, y):
    loss = Evidence(check_problem(X, y)).loss(parse(law))
    constants = len(parse(law).free_values())
    return any(c.fitted.loss <= loss and len(c.tree.free_values()) <= constants for c in found)


@pytest.mark.parametrize(
    "law",
    [
        "3.1*exp(-((x0 - 61.3)/2.7)**2) + 0.021*x0",
        "1.3*sin(0.83*x0 + 0.4) + 0.7*sin(0.31*x0 + 2.1)",
        "2.3*step(x0 - 37.5) + 1.1",
        "1.3*step(x0 - 52.3)*(x0 - 41.1) + 3.3",
        "0.11*relu(x0 - 52.2) + 1.7",
        "4.1/(1 + exp((x0 - 30.3)/3.3)) + 1.2",
    ],
)
def test_components_reach_the_form_from_the_data(law):
    y = values(parse(law), X.T) + 0.02 * NOISE
    assert is_as_good_as_the_law(proposals(Components(most_terms=2), y), law, y)


def test_equal_cycles_are_found_though_the_first_do_not_pay():
    phases = ("0.23*x0 + 1.1", "0.41*x0 + 2.3", "0.57*x0 + 0.4", "0.74*x0 + 4.1", "0.93*x0 + 5.2")
    law = " + ".join(["9.7", *(f"1.6*sin({phase})" for phase in phases)])
    y = values(parse(law), X.T) + 0.2 * NOISE
    assert is_as_good_as_the_law(proposals(Components(), y), law, y)


def test_a_ratio_of_linear_sums_is_found_in_several_columns():
    table = np.random.default_rng(2).uniform(0.2, 4, (25, 3)) * [1, 300, 0.01]
    law = parse("(3.1*x0 - 170.3*x2)/(1 + 0.9*x0 + 0.004*x1)")
    y = values(law, table.T) + 0.01 * NOISE[:25]
    best = min(proposals(Components(most_terms=0), y, table), key=lambda c: c.length)
    assert best.tree.free_values() == pytest.approx([3.1, -170.3, 0.9, 0.004], rel=0.1)


def test_components_keep_to_the_operators_that_were_named():
    found = proposals(Components(most_terms=2), 2.0 * (X[:, 0] > 40), operators=list("+-*/"))
    texts = [to_text(candidate.tree, ["x"]) for candidate in found]
    assert texts and not any(word in text for text in texts for word in ("step", "exp", "sin"))


@pytest.mark.skipif(bool(cpu.why_missing()), reason="it needs the kernel")
def test_a_textbook_form_is_fitted_in_the_units_of_the_table():
    law = "710.3*exp(-5.3*exp(-0.061*x0))"
    y = python_value(law, X) + NOISE
    assert is_as_good_as_the_law(proposals(TextbookForms(batches=1), y), law, y)


def test_variable_projection_separates_three_decays_as_scipy_does():
    def model(x, *c):
        return sum(size * np.exp(rate * x) for size, rate in zip(c[::2], c[1::2], strict=True))

    truth = [1.2, -0.2, 0.9, -0.07, 0.4, -0.02]
    y = model(X[:, 0], *truth) + 1e-5 * NOISE
    tree = parse("1.1*exp(0.3*x0) + 1.1*exp(0.3*x0) + 1.1*exp(0.3*x0)")
    solver = VariableProjection(tree, Evidence(check_problem(X, y)).rows, [0, 2, 4])
    point = solver.minimise(solver.projected(np.array([1, -0.13, 1, -0.1, 1, -0.03])), 20)[0]
    assert point == pytest.approx(optimize.curve_fit(model, X[:, 0], y, truth)[0], rel=1e-4)


@pytest.mark.skipif(bool(cpu.why_missing()), reason="it needs the kernel")
def test_a_textbook_form_is_multiplied_by_a_power_of_another_column():
    table = np.random.default_rng(0).uniform(0.5, 6, (30, 2))
    law = "2.3*x1**2*exp(-3.3*exp(-0.9*x0))"
    y = python_value(law, table) + 0.01 * NOISE[:30]
    found = proposals(TextbookForms(batches=1), y, table)
    assert min(c.fitted.loss for c in found if len(c.tree.free_values()) <= 3) < 1e-6


def test_every_small_formula_is_listed_once():
    operators = check_options(operators=["+", "-", "/", "exp"]).operators
    by_size = every_formula([0], operators, most=25)
    texts = [{to_text(from_preorder(p, [2] * len(p)), ["x"]) for p in level} for level in by_size]
    quotients = {"2/(2*x)", "2*x/2", "2*x/(2*x)"}
    assert texts[:3] == [
        {"2*x"},
        {"exp(2*x)"},
        {"exp(exp(2*x))", "2 + 2*x", "2*x + 2*x", *quotients},
    ]
    # Then 6 under exp, 2 sums with exp(2*x), 4 quotients with it, and 2 less it.
    assert list(map(len, by_size)) == [1, 1, 6, 6 + 2 + 4 + 2]


@pytest.mark.skipif(bool(cpu.why_missing()), reason="it needs the kernel")
def test_a_small_formula_is_found_in_any_units():
    law = "710.3*tanh(0.031*x0)**2 + 55.1"
    y = python_value(law, X) + NOISE
    assert is_as_good_as_the_law(proposals(ExhaustiveSearch(most_formulas=2000), y), law, y)


def test_a_curve_stops_growing_once_further_terms_do_not_pay():
    y = 0.31 * X[:, 0] + NOISE
    brief, full = (proposals(Components(patience=n), y) for n in (2, 5))
    assert len(brief) < len(full)
    assert min(c.length for c in brief) == min(c.length for c in full)


PAIRS = np.random.default_rng(1).uniform(0.2, 4, (80, 2))


def test_the_best_addition_to_a_base_is_that_of_numpys_least_squares():
    y, texts = np.sin(PAIRS[:, 0]) + PAIRS[:, 1], ["exp(-x0)", "x0*x1", "cos(0.8*x0)", "x0", "1/0"]
    evidence = Evidence(check_problem(PAIRS, y))
    ((loss, total),) = best_additions(
        list(map(parse, texts)), [[parse("x0"), parse("x1")]], evidence
    )
    tables = (np.column_stack([y**0, PAIRS, python_value(text, PAIRS)]) for text in texts[:3])
    least = min(np.linalg.lstsq(table, y)[1][0] for table in tables) / np.sum((y - y.mean()) ** 2)
    assert (loss, evidence.loss(total)) == pytest.approx((least, least))


@pytest.mark.parametrize("law", ["4.3/(x1**5.5 + 17.1) - 0.37*x0", "2.3*x0*tanh(0.43*x1) - 0.7*x1"])
def test_the_term_library_fits_a_factor_before_it_chooses_the_terms(law):
    y = python_value(law, PAIRS) + 1e-4 * NOISE
    loss, count = Evidence(check_problem(PAIRS, y)).loss(parse(law)), len(parse(law).free_values())
    found = proposals(TermLibrary(), y, PAIRS)
    assert any(c.fitted.loss <= loss and len(c.tree.free_values()) <= count for c in found)


def test_the_term_library_takes_a_column_of_any_magnitude():
    with np.errstate(all="ignore"):
        assert proposals(TermLibrary(), 1 / (1 + PAIRS[:, 0]), PAIRS * [1e80, 1])


def test_components_take_more_steps_for_the_same_proposals_on_a_table_that_looks_computed():
    def sizes_of_steps(y):
        state = SearchState(check_problem(table, y), check_options(operators=list("+*")), None)
        return [len(step.formulas) for step in Components(most_terms=2).steps(state, {})]

    table = np.random.default_rng(0).uniform(1, 3, (150, 2))
    y = np.exp(table[:, 0] * table[:, 1] / 4)
    computed, measured = sizes_of_steps(y), sizes_of_steps(y.round(7))
    assert len(computed) > 2 * len(measured)
    assert list(filter(None, computed)) == measured


@pytest.mark.skipif(bool(cpu.why_missing()), reason="needs the C++ kernel")
def test_a_resonance_has_the_signs_of_its_textbook_form():
    y = 1e4 / np.sqrt((52**2 - X[:, 0] ** 2) ** 2 + (7 * X[:, 0]) ** 2) + 0.05 * NOISE
    best = min(proposals(TextbookForms(), y), key=lambda candidate: candidate.length)
    inner = [node for node in best.tree.walk() if node.token == parse("x0**2").token]
    assert any(values(square, np.array([[52.0]]))[0] < 100 for square in inner)
