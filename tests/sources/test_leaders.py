"""Sources that learn from evolution's leaders."""

import itertools

import numpy as np
import pytest

import gesr_jax
from gesr_jax.engine.schedule import SourceSchedule
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.island_configs import widened_configs
from gesr_jax.kernels import cpu
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values, variable
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression
from gesr_jax.problem.options import check_options
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.sources.base import IDLE, SearchState
from gesr_jax.sources.enumeration import Enumeration
from gesr_jax.sources.leaders import redecomposition
from gesr_jax.sources.leaders.inversion import inverses_of
from gesr_jax.sources.leaders.reading import closest_forms, shared_subexpressions
from gesr_jax.sources.leaders.redecomposition import Redecomposition
from gesr_jax.sources.leaders.single_index import SingleIndex
from gesr_jax.sources.leaders.subexpressions import Subexpressions

RNG = np.random.default_rng(0)
X, FAR = RNG.uniform(1, 3, (400, 4)), RNG.uniform(0.5, 6, (30, 4))
NOISE = RNG.standard_normal(400)
OPTIONS = check_options()


def table_of(law, rows=200, noise=0.0):
    y = values(parse(law), X[:rows].T)
    return check_problem(X[:rows], y + noise * y.std() * NOISE[:rows])


def state_of(problem, leaders=(), **more):
    """The leaders come fitted, as evolution's do."""
    evidence = Evidence(problem)
    trees = [evidence.fit(parse(leader), steps=200).tree for leader in leaders]
    polisher = Polisher(evidence, OPTIONS, lambda: False)
    return SearchState(problem, OPTIONS, lambda: polisher, leaders=lambda: trees, **more)


def is_multiple(tree, formula):
    ratios = values(tree, FAR.T) / values(parse(formula), FAR.T)
    return np.allclose(ratios, ratios[0], 1e-9, 0)


def single_index(law, leader, noise=1e-3, **more):
    state = state_of(table_of(law, 100, noise), [leader], **more)
    return next(SingleIndex().steps(state, {})).reformulation


def imitation(index):
    return f"(0.5 + 0.1*{index} + 0.01*({index})**2)/(1.2 + 0.3*{index} + 0.2*({index})**2)"


@pytest.mark.parametrize(
    ("prefactor", "index"),
    [("x0**2/x3", "(x1/x2 + x3)"), ("sqrt(x0)*x1", "x1*(x2 - x3 + x0**2)"), ("1", "(x0*x1 + x2)")],
)
def test_an_imitation_gives_the_index_and_the_prefactor_away(prefactor, index):
    law = f"{prefactor}*log(3 + {index})/(3 + {index})"
    found = single_index(law, f"{prefactor}*{imitation(index)}")
    assert is_multiple(found.groups[0].tree(), index)
    assert is_multiple(found.prefactor.tree(), prefactor)


def test_an_index_that_is_a_product_leaves_whole_powers_in_the_prefactor():
    found = single_index("x0*tanh(x1/x2)", "x0*(x1/x2)**0.7/(1.1 + 0.3*(x1/x2)**2)**0.4")
    assert is_multiple(found.groups[0].tree(), "x1/x2")
    assert any(is_multiple(found.prefactor.tree(), f"x0*(x1/x2)**{power}") for power in (0, 1))


@pytest.mark.parametrize(
    ("law", "leader"),
    [
        ("x0*tanh(x1/x2) + 0.05*x3", "1.1*x0*tanh(x1/x2) + 0.04*x3"),
        ("x0**2*x3", "x0**2*x3*(1.0 + 0.001*sin(x1/x2))"),
        ("sin(9*x0*x3) + x1", "0.3*exp(x1/x2) + 1.5"),
    ],
    ids=["two indices", "only a product", "a poor fit"],
)
def test_no_index_is_proposed_that_the_rows_do_not_bear_out(law, leader):
    assert single_index(law, leader) is None


def test_an_index_that_is_already_known_is_not_proposed_again():
    known = ChangeOfVariables((Expression(parse("x2/x1")),), Expression(parse("x0")))
    assert single_index("x0*tanh(x1/x2)", f"x0*{imitation('x1/x2')}", reduction=known) is None


def test_a_new_index_starts_the_other_sources_on_it():
    law = "x0*x3*tanh(x1/x2 + x0/x3)/(x1/x2 + x0/x3)"
    state = state_of(table_of(law, 100, 1e-3), [f"x0*x3*{imitation('(x1/x2 + x0/x3)')}"])
    schedule = SourceSchedule([Enumeration(), SingleIndex()], state)
    schedule.start_due(10**6)
    found = []
    while schedule.is_busy:
        found += [tree for proposal in schedule.step() for tree in proposal.formulas]
    assert any(np.allclose(values(t, FAR.T), values(parse(law), FAR.T), 1e-3, 0) for t in found)


@pytest.mark.parametrize(
    ("outer", "part"),
    [
        ("2.5*log(x0 + x1*PART) - cos(x2 + x3)", "x2**2/x3"),
        ("x3 - x0/sqrt(x1 + PART)", "x2*x3"),
        ("-1.7*x0*exp(x1 - PART)", "log(x2)*x3"),
        ("(x0 + sin(x1)*PART)**2/x3", "x2 + x3"),
    ],
)
def test_some_inverse_is_linear_in_the_part_that_a_leader_has_wrong(outer, part):
    table = table_of(outer.replace("PART", f"({part})"))
    leader = parse(outer.replace("PART", "tanh(x2*x3)"))
    (form,) = closest_forms([leader], table.with_target(values(leader, table.columns)))
    columns, wanted = np.vstack([table.columns, table.y]), values(parse(part), table.columns)
    outputs = (values(inverse, columns) for inverse in inverses_of([form], variable(4)))
    with np.errstate(all="ignore"):
        correlations = [abs(np.corrcoef(output, wanted)[0, 1]) for output in outputs]
    assert np.nanmax(correlations) == pytest.approx(1, abs=1e-12)


def test_a_leader_leads_the_decomposition_to_a_law_that_it_misses_alone():
    outer = "sin(1.3*x0*x1 + x2) + x3*log(x0 + PART)"
    law = outer.replace("PART", "0.6*x1*x2**2 + 1.9/x3")

    def is_found(leaders):
        state, memory = state_of(table_of(law), leaders), {}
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


def test_only_subexpressions_that_several_leaders_hold_without_a_constant_are_shared():
    table = table_of("x2*sin(x0 - x1)/(1 + sin(x0 - x1)**2)")
    forms = closest_forms(state_of(table, IMITATIONS).leaders(), table)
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
    assert next(widened_configs(table, OPTIONS, EvolutionConfig(), further * 13), None) is None


@pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
def test_a_search_with_these_sources_resumes_to_the_same_result(tmp_path):
    y = values(parse("x2*sin(x0 - x1)/(1.3 + sin(x0 - x1)**2) + x3**0.7*sin(x2*x3)"), X[:150].T)
    early = {"after": 6000}
    sources = (SingleIndex(**early), Subexpressions(**early), Redecomposition(terms=300, **early))
    how = {"config": gesr_jax.Config(sources=sources), "guidance": "none", "progress": False}
    how["backend"] = gesr_jax.Hardware(population=512)
    whole = gesr_jax.search(X[:150], y, max_evaluations=20_000, **how)
    how |= {"max_evaluations": 20_000, "checkpoint": tmp_path / "search.npz"}
    gesr_jax.search(X[:150], y, callback=lambda progress: progress.evaluations > 9000, **how)
    assert str(gesr_jax.search(X[:150], y, **how).best) == str(whole.best)
