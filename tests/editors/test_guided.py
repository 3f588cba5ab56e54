"""Guided search, the paper's strategy, and the plug-in. They share compiled code, so one file."""

import dataclasses
import pickle
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import gesr_jax
from gesr_jax import PaperStrategy
from gesr_jax.editors import Editor, Guidance, guide, load_editors, schedule
from gesr_jax.editors.architecture import Architecture
from gesr_jax.engine.checking import check_setup
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.search import Search
from gesr_jax.evolution.generation import EDITORS, INSERTION, RANDOM, Offspring
from gesr_jax.evolution.hardware import place
from gesr_jax.fitters import BFGS, LevenbergMarquardt
from gesr_jax.kernels import cpu
from gesr_jax.language import operators as op
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options

pytestmark = pytest.mark.skipif(bool(cpu.why_missing()), reason="the C++ kernel is not built")

STORED = Path(__file__).parents[1] / "samples" / "run-v1"
RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (100, 5))
LAW = X[:, 0] ** 2 * np.sin(X[:, 1]) / (X[:, 2] * np.sqrt(X[:, 3]))
NOISE = RNG.normal(size=100)


@pytest.mark.parametrize("seed", range(2))
def test_a_guided_search_finds_a_law_of_ten_nodes_on_a_small_budget(seed):
    result = gesr_jax.search(X, LAW, max_evaluations=4000, guidance="both", seed=seed)
    assert result.stop_reason == "exact"


def test_guidance_decides_the_share_of_candidates_that_the_editors_make():
    none, both = (
        gesr_jax.search(X, LAW + NOISE, max_evaluations=4000, guidance=guidance)
        for guidance in ("none", "both")
    )
    assert (none.guided_evaluations, none.evaluations) == (0, 4000)
    assert both.evaluations / 3 < both.guided_evaluations < both.evaluations


def test_a_seed_repeats_a_guided_search_within_its_budget():
    first, second = (
        gesr_jax.search(X, LAW + NOISE, max_evaluations=1500, guidance="both") for _ in range(2)
    )
    assert (str(first), first.guided_evaluations) == (str(second), second.guided_evaluations)
    assert first.evaluations == 1500
    assert pickle.loads(pickle.dumps(first)).guided_evaluations == first.guided_evaluations


def test_the_editors_leave_the_children_of_an_earlier_guide_alone():
    x0, x1, x2 = op.FIRST_VARIABLE + np.arange(3)
    genes, edits = np.zeros((1, 4, 8), np.int32), np.zeros((1, 1, 2, 8), np.int32)
    genes[..., 0], edits[..., 0] = x0, (x1, x2)
    offspring = Offspring(genes, np.int32([[INSERTION, RANDOM, INSERTION, RANDOM]]))
    merge = jax.jit(guide._merge, static_argnums=0)
    merged = merge(False, offspring, np.ones((1, 2)), np.int32([[1]]), (edits,))
    assert merged.authors.tolist() == [[INSERTION, RANDOM, INSERTION, EDITORS]]
    assert merged.genes[0, :, 0].tolist() == [x0, x0, x0, x2]


def test_under_auto_the_editors_join_only_a_search_that_lasts():
    assert gesr_jax.search(X, X[:, 0] * X[:, 1] + 2).guided_evaluations == 0
    late = schedule.CHEAP_CANDIDATES.after
    assert gesr_jax.search(X, NOISE, max_evaluations=late).guided_evaluations == 0
    assert 0 < gesr_jax.search(X, NOISE, max_evaluations=late + 50_000).guided_evaluations < 10_000


def test_auto_spends_more_where_candidates_are_expensive_and_less_on_large_editors():
    def auto(backend, fitter, editors=None):
        return schedule.automatic(editors, place(backend), fitter)

    cheap = auto("cpu", LevenbergMarquardt())
    assert (
        cheap.mutation < auto("cpu", BFGS()).mutation == auto("jax", LevenbergMarquardt()).mutation
    )
    sizes = Architecture(width=512, feedforward=2048, length=48)
    large = gesr_jax.editors.Editors(sizes, 1, True, {})
    assert auto("cpu", LevenbergMarquardt(), large).period(32) > 50 * cheap.period(32)


def test_editors_from_a_folder_guide_a_table_of_many_columns_with_operators_they_never_saw():
    wide = RNG.uniform(0.2, 2, (100, 14))
    y = np.arctan(wide[:, 12]) * wide[:, 3]
    guidance = Guidance(mutation=1, crossover=0, greedy=True)
    result = gesr_jax.search(
        wide,
        y,
        max_evaluations=30_000,
        operators=["*", "atan", "min"],
        editors=STORED,
        guidance=guidance,
    )
    assert str(result.best) == "x3*atan(x12)"
    assert result.guided_evaluations > 0


def test_the_first_population_alone_can_be_guided():
    guidance = Guidance(first_population_only=True)
    result = gesr_jax.search(X, NOISE, max_evaluations=3000, guidance=guidance)
    assert 100 < result.guided_evaluations <= 512


@pytest.mark.parametrize("guidance", ["auto", "none"])
def test_the_papers_strategy_fits_within_the_operators_and_limits(guidance):
    x = X[:, :1] - 2
    y = x[:, 0] ** 3 + np.sin(2 * x[:, 0])
    strategy = PaperStrategy(population=64, elite=32)
    options = {"operators": ["+", "*", "sin"], "max_size": 15, "polish": False}
    result = gesr_jax.search(
        x, y, max_evaluations=1500, strategy=strategy, guidance=guidance, **options
    )
    assert result.best.r2 > 0.99
    assert result.guided_evaluations == (0 if guidance == "none" else result.evaluations) <= 1500
    assert result.front and all(
        formula.size <= 15 and "exp" not in str(formula) and "cos" not in str(formula)
        for formula in result.front
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gesr_jax.search(X, LAW, guidance="mutations"), "Did you mean 'mutation'"),
        (lambda: gesr_jax.search(X, LAW, guidance=True), "guidance must be one of"),
        (lambda: gesr_jax.search(X, LAW, editors="no/such/run"), "does not exist"),
        (lambda: gesr_jax.search(X, LAW, strategy="gesr"), "strategy must be"),
        (lambda: Guidance(mutation=0.9, crossover=0.2), "more than 1"),
        (lambda: gesr_jax.search(X, LAW, strategy="paper", guidance=Guidance(after=9)), "no use"),
        (lambda: Guidance(temperature=-1), "temperature"),
        (lambda: PaperStrategy(population=1), "population"),
        (lambda: PaperStrategy(mask_rate=2), "mask_rate"),
        (lambda: Guidance(insertion=0.5), "must not add up to more than 1"),
        (lambda: Guidance(adaptive="yes"), "adaptive"),
        (lambda: Guidance(insertion=0.1, first_population_only=True), "needs parents"),
        (lambda: Editor(X, LAW).mutate([["+", "x0"]]), "not one whole tree"),
        (lambda: Editor(X, LAW).mutate([["x0", "x1"]]), "not one whole tree"),
        (lambda: Editor(X, LAW).mutate([["sin", "x5"]]), "'x5' is no operator"),
        (lambda: Editor(X, LAW).crossover([["x0"]], []), "1 hosts, but 0 donors"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_editors_without_crossover_training_do_not_pretend_to_cross():
    editors = load_editors()
    untrained = type(editors)(editors.architecture, 1, False, editors.weights)
    with pytest.raises(ValueError, match="guidance='mutation'"):
        gesr_jax.search(X, LAW, guidance="both", editors=untrained)


def is_tree(program):
    owed = np.cumsum(
        [(op.BY_NAME[word].arity if word in op.BY_NAME else 0) - 1 for word in program]
    )
    return owed[-1] == -1 and (owed[:-1] >= 0).all()


@pytest.mark.parametrize(
    ("operators", "max_size"),
    [(["+", "*", "erf"], 9), (["sin"], 3), (["/"], 1), (list(op.BY_NAME), 30)],
)
def test_descendants_are_whole_trees_within_the_operators_and_the_size(operators, max_size):
    editor = Editor(X, LAW + NOISE, operators=operators, max_size=max_size, temperature=3)
    programs, used, longest = editor.propose(32, 4), set(), 0
    for _ in range(6):
        offspring = editor.mutate(programs, 4) + editor.crossover(programs, programs[::-1], 4)
        children = [child for per_parent in offspring for child in per_parent]
        assert children and all(map(is_tree, children))
        used |= {word for child in children for word in child if isinstance(word, str)}
        longest = max(longest, *map(len, children))
        programs = [children[index] for index in RNG.integers(len(children), size=32)]
    assert used <= {*operators, "x0", "x1", "x2", "x3", "x4"}
    assert min(max_size, 25) <= longest <= max_size
    assert max_size == 1 or operators[-1] in used or len(operators) > 9


def unexplained(program):
    """1 - R² after linear scaling; NaN if the program is undefined or constant."""
    stack = []
    with np.errstate(all="ignore"):
        for word in reversed(program):
            if word in op.BY_NAME:
                operator = op.BY_NAME[word]
                stack.append(operator.apply(np, *(stack.pop() for _ in range(operator.arity))))
            else:
                stack.append(X[:, int(word[1:])] if isinstance(word, str) else np.full(100, word))
        return 1 - np.corrcoef(stack[0], LAW)[0, 1] ** 2


@pytest.mark.parametrize("seed", range(2))
def test_mutations_improve_parents_far_less_often_with_zero_weights_or_shuffled_targets(seed):
    parents = 8 * [
        ["/", "*", "square", "x0", "sin", "x1", "sqrt", "x3"],
        ["/", "*", "x0", "sin", "x1", "x2"],
        ["/", "square", "x0", "x2"],
        ["*", "x0", "sin", "x1"],
    ]

    def improving_share(y, editors):
        offspring = Editor(X, y, editors=editors, seed=seed).mutate(parents, 4)
        improves = [
            unexplained(child) < 0.9 * unexplained(parent)
            for parent, children in zip(parents, offspring, strict=True)
            for child in children
        ]
        assert len(improves) > 2 * len(parents)
        return np.mean(improves)

    trained = load_editors()
    zeros = {name: np.zeros_like(array) for name, array in trained.weights.items()}
    share = improving_share(LAW, trained)
    assert share > 0.25
    assert share > 5 * improving_share(LAW, dataclasses.replace(trained, weights=zeros))
    assert share > 5 * improving_share(np.random.default_rng(seed).permutation(LAW), trained)


def test_the_mutation_editor_supplies_what_a_parent_lacks():
    parent = ["/", "*", "square", "x0", "sin", "x1", "sqrt", "x3"]
    offspring = Editor(X, LAW).mutate([parent] * 16 + [["sin"] * 48 + ["x0"]], 4)
    children = [child for per_parent in offspring for child in per_parent]
    assert (
        sum("x2" in child for child in children) > 5 * sum("x4" in child for child in children) + 10
    )
    assert offspring[-1] == [] and parent not in children


def test_children_keep_their_parents_words_exactly():
    parent = ["+", "*", -6.62607015e-34, "**", "x0", 1234567.891, "/", "x1", 1e60]
    editor = Editor(X, LAW, operators=["-"], temperature=5)
    new_numbers = []
    for offspring in (
        editor.mutate([parent] * 9, 4),
        editor.crossover([parent] * 9, [parent] * 9, 4),
    ):
        used = {word for per_parent in offspring for child in per_parent for word in child}
        assert set(parent) <= used
        assert "^" not in used
        new_numbers += [word for word in used - set(parent) if not isinstance(word, str)]
    assert new_numbers and all(abs(number) <= 6 for number in new_numbers)


def test_every_column_of_a_wide_table_gets_proposed():
    wide = np.random.default_rng(0).uniform(1, 3, (100, 14))
    programs = Editor(wide, NOISE, temperature=3).propose(1500, 4)
    assert {f"x{column}" for column in range(14)} <= {
        word for program in programs for word in program
    }


def test_a_crossover_puts_a_subtree_of_the_donor_into_the_host():
    host, donor = ["*", "x0", "sin", 2.5], ["sqrt", "x3"]
    holes = [([], []), (["*"], host[2:]), (host[:2], []), (host[:3], [])]
    expected = [[*before, *part, *after] for before, after in holes for part in (donor, donor[1:])]
    offspring = Editor(X, LAW, temperature=20).crossover([host] * 20, [donor] * 20, 4)
    assert {tuple(child) for per_parent in offspring for child in per_parent} == set(
        map(tuple, expected)
    )


def test_the_example_guides_deap_to_a_law_more_often_than_it_finds_it_alone():
    evolution = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "guide_deap.py"))[
        "Evolution"
    ]
    alone, guided = (
        sum(
            evolution(X, LAW, guided, seed).run(2000)[0].fitness.values[0] < 1e-10
            for seed in range(6)
        )
        for guided in (False, True)
    )
    assert guided >= alone + 2


def test_the_papers_strategy_resumes_a_checkpoint_of_editors_that_read_fewer_nodes(tmp_path):
    def started(editors):
        problem, options = check_problem(X, LAW), check_options(max_size=50)
        setup = check_setup(problem, options, strategy="paper", editors=editors)
        return Search(setup, Clock(10), tmp_path / "search.npz")

    earlier = started(Path(__file__).parents[1] / "samples" / "run-v1")
    earlier.evolution.evaluations = 123
    earlier.save()
    resumed = started(None).evolution
    assert (resumed.evaluations, resumed.snapshot()["programs"]["tokens"].shape[1]) == (123, 40)
