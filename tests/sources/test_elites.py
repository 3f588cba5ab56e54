"""Sources that learn from evolution's elites."""

import itertools

import numpy as np
import pytest
from test_stored_samples import state_in

import gesr_jax
from gesr_jax.algebra.simplification import normal_forms, to_tree
from gesr_jax.engine.schedule import SourceSchedule
from gesr_jax.evolution import schema
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.island_configs import widened_configs
from gesr_jax.kernels import cpu
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values, variable
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Context, Expression
from gesr_jax.problem.options import check_options
from gesr_jax.problem.transforms import make_transform
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.sources.base import IDLE, SearchState
from gesr_jax.sources.elites import redecomposition
from gesr_jax.sources.elites.inversion import inverses_of
from gesr_jax.sources.elites.reading import closest_forms, shared_subexpressions
from gesr_jax.sources.elites.redecomposition import Redecomposition
from gesr_jax.sources.elites.subexpressions import Subexpressions
from gesr_jax.sources.elites.univariate_parts import UnivariateParts, changes_for
from gesr_jax.sources.enumeration import Enumeration

RNG = np.random.default_rng(0)
X, FAR = RNG.uniform(1, 3, (400, 4)), RNG.uniform(0.5, 6, (30, 4))
NOISE = RNG.standard_normal(400)
OPTIONS = check_options()


def table_of(law, rows=200, noise=0.0):
    y = values(parse(law), X[:rows].T)
    return check_problem(X[:rows], y + noise * y.std() * NOISE[:rows])


def state_of(problem, elites=(), **more):
    """The elites come fitted, as evolution's do."""
    evidence = Evidence(problem)
    trees = [evidence.fit(parse(elite), steps=200).tree for elite in elites]
    polisher = Polisher(evidence, OPTIONS, lambda: False)
    return SearchState(problem, OPTIONS, lambda: polisher, elites=lambda: trees, **more)


def is_multiple(tree, formula):
    ratios = values(tree, FAR.T) / values(parse(formula), FAR.T)
    return np.allclose(ratios, ratios[0], 1e-9, 0)


IMITATION = "(0.4*(U)**1.3 + 0.7)**0.6"


def part_of(elite, law=None, **more):
    state = state_of(table_of(law or elite, 100, 1e-3), [elite], **more)
    return next(UnivariateParts().steps(state, {})).reformulation


@pytest.mark.parametrize(
    ("outer", "index"),
    [
        ("x0**2*PART/x3", "x1/x2 + x3"),
        ("x0*exp(-x2*(x1 + x3*PART))", "x2*x0"),
        ("x0/log(x1*x2*PART + x0)", "x3"),
        ("x0*x1 + sin(x2)*PART*tanh(0.8*(x1/x3))", "x1/x3"),
    ],
)
def test_the_part_that_holds_the_constants_is_cut_out_with_its_variable(outer, index):
    elite = outer.replace("PART", IMITATION.replace("U", index))
    (form, *_) = normal_forms(parse(elite), X.T)
    change = next(c for c in changes_for(form, X.T) if is_multiple(c.groups[0].tree(), index))
    assert change.context.formula.free_values() == []
    whole = change.context.filled(change.context.estimate)
    np.testing.assert_allclose(values(whole, FAR.T), values(parse(elite), FAR.T), rtol=1e-12)


@pytest.mark.parametrize(
    "elite",
    ["x0*tanh(0.7*x1/x2)*tanh(0.3*x3*x0 + 1.4*x1) + 0.3*x2", "2.5*x0*sin(x1/x2)"],
    ids=["constants elsewhere", "no imitation"],
)
def test_no_part_is_proposed_for_such_an_elite(elite):
    assert part_of(elite) is None


def test_no_part_is_proposed_for_a_poor_fit_or_a_table_of_one_variable():
    elite = "x0*" + IMITATION.replace("U", "x1/x2")
    assert part_of(elite)
    assert part_of(elite, law=f"{elite} + sin(9*x3)") is None
    known = ChangeOfVariables((Expression(parse("x2/x1")),), Expression(parse("x0")))
    assert part_of(elite, reduction=known) is None


def test_a_context_gives_the_values_and_the_weights_of_its_part():
    table = table_of("x0*exp(-x1*tanh(x2))")
    context = Context(parse("x0*exp(-x1*x4)"), 4, parse("tanh(x2) + 1e-4"))
    change = ChangeOfVariables((Expression(parse("x2")),), Expression(parse("x3")), context)
    seen, (_, b, c, d) = table.substituted(change), table.columns
    np.testing.assert_allclose(seen.y, np.tanh(c) / d, atol=1e-7)
    weights = (b * d * table.y) ** 2
    np.testing.assert_allclose(seen.weights, weights / weights.mean(), rtol=1e-3)
    assert schema.to_substitution(schema.of_substitution(change)) == change


def test_the_other_sources_find_the_law_in_place_of_the_imitation():
    outer, index = "x0*exp(-x2*(x1 + x3*PART)/4)", "x2*x0"
    law = outer.replace("PART", "log(1 + U)/(U)".replace("U", index))
    elite = outer.replace("PART", "1/" + IMITATION.replace("U", index))
    schedule = SourceSchedule(
        [Enumeration(), UnivariateParts()], state_of(table_of(law, 100, 1e-5), [elite])
    )
    schedule.start_due(10**6)
    found = []
    while schedule.is_busy:
        found += [tree for proposal in schedule.step() for tree in proposal.formulas]
    assert any(np.allclose(values(t, FAR.T), values(parse(law), FAR.T), 1e-2, 0) for t in found)
    assert schedule.state.reduction is None


@pytest.mark.parametrize(
    ("outer", "part"),
    [
        ("2.5*log(x0 + x1*PART) - cos(x2 + x3)", "x2**2/x3"),
        ("x3 - x0/sqrt(x1 + PART)", "x2*x3"),
        ("-1.7*x0*exp(x1 - PART)", "log(x2)*x3"),
        ("(x0 + sin(x1)*PART)**2/x3", "x2 + x3"),
    ],
)
def test_some_inverse_is_linear_in_the_part_that_an_elite_has_wrong(outer, part):
    table = table_of(outer.replace("PART", f"({part})"))
    elite = parse(outer.replace("PART", "tanh(x2*x3)"))
    (form,) = closest_forms([elite], table.with_target(values(elite, table.columns)))
    columns, wanted = np.vstack([table.columns, table.y]), values(parse(part), table.columns)
    outputs = (values(inverse, columns) for inverse in inverses_of([form], variable(4)))
    with np.errstate(all="ignore"):
        correlations = [abs(np.corrcoef(output, wanted)[0, 1]) for output in outputs]
    assert np.nanmax(correlations) == pytest.approx(1, abs=1e-12)


def test_an_elite_leads_the_decomposition_to_a_law_that_it_misses_alone():
    outer = "sin(1.3*x0*x1 + x2) + x3*log(x0 + PART)"
    law = outer.replace("PART", "0.6*x1*x2**2 + 1.9/x3")

    def is_found(elites):
        state, memory = state_of(table_of(law), elites), {}
        steps = Redecomposition(terms=2000).steps(state, memory)
        first_round = itertools.takewhile(lambda _: not memory["count"], steps)
        trees = (tree for proposal in first_round for tree in proposal.formulas)
        return any(np.allclose(values(t, FAR.T), values(parse(law), FAR.T), 1e-7, 0) for t in trees)

    assert is_found([outer.replace("PART", "(0.8*x1*x2**2)**0.9 + 1.2/x3**1.2")])
    assert not is_found([])


@pytest.fixture
def samples(monkeypatch):
    """The rows of each decomposition, which fails after two steps."""
    seen = []

    class Failing:
        def __init__(self, table, *_):
            seen.append(frozenset(table.y.tolist()))

        def formulas(self, *_):
            yield from ([], [])

    monkeypatch.setattr(redecomposition, "Decomposition", Failing)
    return seen


def pattern(steps, count):
    return "".join("." if step is IDLE else "x" for step in itertools.islice(steps, count))


@pytest.mark.parametrize(
    ("seems_noisy", "expected"), [(False, "xxxxxx.xxx..xxx"), (True, "..xxx..xxx...xxx")]
)
def test_failed_rounds_take_other_rows_and_ever_longer_pauses(samples, seems_noisy, expected):
    state = state_of(table_of("x0/(x1 + x2)", 400), seems_noisy=seems_noisy)
    steps = Redecomposition(eager_rounds=2, pause=1).steps(state, {})
    assert pattern(steps, len(expected)) == expected
    assert len(set(samples)) == len(samples) == expected.count("x") / 3


@pytest.mark.parametrize("stop", range(1, 12))
def test_a_resumed_redecomposition_goes_on_as_an_unbroken_one(samples, stop):
    state, source = (
        state_of(table_of("x0/(x1 + x2)", 400)),
        Redecomposition(eager_rounds=1, pause=2),
    )
    memory = {}
    before = pattern(source.steps(state, memory), stop)
    after = pattern(source.steps(state, memory), 20 - stop)
    assert before + after == pattern(source.steps(state, {}), 20)


@pytest.mark.parametrize("source", [Redecomposition(), Subexpressions()], ids=lambda s: s.name)
def test_a_rounded_table_is_left_alone(source):
    table = table_of("x0/(x1 + x2)")
    assert list(source.steps(state_of(table.with_target(table.y.round(4))), {})) == []


IMITATIONS = [
    "0.9*x2*tanh(1.2*sin(x0 - x1))",
    "0.6*x2*sin(x1 - x0)/(cos(0.7*x3) - 2.5)",
    "x2*sin(1.5*sin(x0 - x1)) + 0.1*log(x2 + x3)",
]


def test_only_subexpressions_that_several_elites_hold_without_a_constant_are_shared():
    table = table_of("x2*sin(x0 - x1)/(1 + sin(x0 - x1)**2)")
    forms = closest_forms(state_of(table, IMITATIONS).elites(), table)
    shared = shared_subexpressions(forms, table)
    assert len(shared) == 1 and is_multiple(shared[0], "sin(x0 - x1)")


def test_the_same_subexpressions_do_not_restart_the_islands_twice():
    state = state_of(table_of("x2*sin(x0 - x1)/(1 + sin(x0 - x1)**2)"), IMITATIONS, evaluations=1)
    steps = Subexpressions().steps(state, {})
    assert len(next(steps).reformulation.formulas) == 1
    state.evaluations = 10
    assert next(steps) is IDLE


def test_a_widened_island_sees_the_columns_and_the_further_variables():
    table, further = table_of("x0*x1"), [parse("sin(x0 - x1)")]
    config = next(widened_configs(table, OPTIONS, EvolutionConfig(), further))
    formula = config.transform.to_user(parse("x4*x2"), 1, 0)
    assert is_multiple(formula, "sin(x0 - x1)*x2")
    crowded = next(widened_configs(table, OPTIONS, EvolutionConfig(), further * 13))
    assert len(crowded.transform.substitution.groups) == 16


@pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
def test_a_search_with_these_sources_resumes_to_the_same_state(tmp_path):
    y = values(parse("x0*x3*sin(x1 - x2)/(1.3 + x3**2.3)**0.7"), X[:150].T)
    early = {"after": 6000}
    sources = (UnivariateParts(**early), Subexpressions(**early), Enumeration(**early))
    config = gesr_jax.Config(sources=(*sources, Redecomposition(terms=300, **early)))
    how = {"config": config, "guidance": "none", "progress": False, "max_evaluations": 16_000}
    how["backend"] = gesr_jax.Hardware(population=512)
    whole, broken = tmp_path / "whole.npz", tmp_path / "broken.npz"
    gesr_jax.search(X[:150], y, checkpoint=whole, **how)
    gesr_jax.search(X[:150], y, checkpoint=broken, callback=lambda p: p.evaluations > 9000, **how)
    assert state_in(broken)["sources"]["change"]["context"]
    gesr_jax.search(X[:150], y, checkpoint=broken, **how)
    np.testing.assert_equal(state_in(broken), state_in(whole))


@pytest.mark.parametrize(
    "elite",
    ["x2*exp(x0**1.04 - x0**0.95)", "x2*exp(x0**0.08 - x1**0.05)", "20*x1*(x0**0.05 - 1)"],
)
def test_rounding_an_elite_cancels_nothing(elite):
    table = table_of(elite)
    (form,) = closest_forms([parse(elite)], table)
    np.testing.assert_allclose(values(to_tree(form), table.columns), table.y, rtol=1e-6)


def test_a_part_is_found_in_a_table_whose_first_rows_are_0():
    columns = X[:100].T * (np.arange(100) > 20)
    form, *_ = normal_forms(parse("x0*(0.4*(x1*x2)**1.3 + 0.7)**0.6"), columns)
    with np.errstate(all="ignore"):
        (change,) = changes_for(form, columns)
    assert is_multiple(change.groups[0].tree(), "x1*x2")


def test_relative_errors_in_a_context_are_those_of_y():
    table = table_of("x0*exp(-4*x1*x2)")
    context = Context(parse("x0*exp(x4)"), 4, parse("-4*x1*x2"))
    change = ChangeOfVariables((Expression(parse("x1*x2")),), Expression(parse("1")), context)
    weights = make_transform(table, relative=True, substitution=change).arrays(table).weights
    expected = (table.y / (table.y + table.target_floor)) ** 2
    np.testing.assert_allclose(weights / weights.max(), expected / expected.max(), rtol=1e-4)


def test_a_part_waits_for_the_work_in_the_last_change_of_variables():
    elite = "x0*" + IMITATION.replace("U", "x1/x2")
    assert part_of(elite, is_reducing=True) is None


def test_a_round_is_not_repeated_on_the_same_rows(samples):
    steps = Redecomposition(pause=1).steps(state_of(table_of("x0/(x1 + x2)")), {})
    assert pattern(steps, 12) == "xxx........."


def test_a_row_on_which_the_part_is_undefined_is_the_only_one_lost():
    table, least = table_of("x0*sqrt(x1)"), float(np.sort(X[:200, 1])[:2].mean())
    context = Context(parse("x0*x4"), 4, parse(f"sqrt(x1 - {least})"))
    change = ChangeOfVariables((Expression(parse("x1")),), Expression(parse("1")), context)
    assert (table.substituted(change).weights > 0).sum() == 199


def test_a_threshold_with_two_constants_can_be_settled():
    state = state_of(table_of("x2*step(x0 - 0.5*x1 - 0.9) + x3"))
    settled = state.polisher().settle(parse("x2*step(x0 - 0.5*x1 - 0.8) + x3"))
    assert settled.fitted.loss < 1e-20
