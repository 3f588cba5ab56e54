"""Term insertion: the score test against plain least squares, and the children that it writes."""

import functools
import itertools

import jax
import numpy as np
import pytest

import gesr_jax
from gesr_jax.editors import Guidance
from gesr_jax.editors.insertion import stages
from gesr_jax.editors.insertion.score_test import ParentValues, best_insertions
from gesr_jax.evolution import variation
from gesr_jax.evolution.archive import Parents
from gesr_jax.evolution.generation import EDITORS, INSERTION, RANDOM, Offspring
from gesr_jax.evolution.grammar import make_grammar
from gesr_jax.kernels import cpu, maths, portable
from gesr_jax.kernels.contract import Data
from gesr_jax.language import operators as op
from gesr_jax.language.population import lengths, stacked, well_formed
from gesr_jax.language.tree import from_preorder, values
from gesr_jax.problem.options import DEFAULT_OPERATORS

pytestmark = pytest.mark.skipif(bool(cpu.why_missing()), reason="the C++ kernel is not built")
X = np.random.default_rng(0).uniform(1, 3, (100, 3))
A, B, C = X.T
ONLY_INSERTION = Guidance(mutation=0, crossover=0, insertion=0.25)
SLOTS = 64  # the most, so that the nudged parents have more


def least_squares(target, *vectors):
    coefficients = np.linalg.lstsq(np.array(vectors).T, target)[0]
    return np.sum((target - coefficients @ vectors) ** 2), coefficients


@pytest.mark.parametrize("seed", range(3))
def test_each_best_term_is_that_of_a_regression_on_every_term_in_turn(seed):
    rng = np.random.default_rng(seed)
    f, y, by_constant = rng.normal(size=(3, 40))
    subtrees, scalings = rng.uniform(1, 2, (2, 40)), rng.normal(size=(2, 40))
    terms = rng.normal(size=(30, 40)) * 10.0 ** rng.integers(-8, 9, (30, 1))
    weights, penalty = rng.uniform(0.1, 1, 40) * (np.arange(40) > 1), rng.uniform(1, 1.05, 30)
    given = terms.copy()
    given[:, 0], given[7, 5] = np.nan, np.inf  # the first row is masked, and the sixth is not
    parts = (f[None], subtrees, scalings, np.array([by_constant, 0 * f, 3 * f]))
    parents = ParentValues(*(np.float32(part)[None, None] for part in parts))
    penalties = (np.float32(penalty)[None, None],) * 2
    arrays = (np.float32(array)[None] for array in (given, y, weights))
    found = jax.jit(best_insertions)(parents, next(arrays), penalties, *arrays)

    root = np.sqrt(weights / weights.sum())
    for kind, place in itertools.product(range(4), range(2)):
        moves = scalings[place] / (1 if kind % 2 else subtrees[place])
        free = [f - scalings[place]] if kind > 1 else [f, by_constant]
        fits = [
            least_squares(root * y, *(root * v for v in (moves * t / t.std(), 1, *free)))
            for t in terms
        ]
        losses = np.array([loss for loss, _ in fits]) * penalty + np.inf ** (np.arange(30) == 7) - 1
        loss, term, coefficient = (field[0, 0, kind, place] for field in found)
        assert losses[term] == pytest.approx(losses.min(), rel=1e-3)
        assert loss * np.abs(y).max() ** 2 == pytest.approx(losses[term], rel=2e-3)
        if kind > 1:  # beside no other constant, the child's start is its best fit
            k, _, a = fits[term][1]
            assert coefficient * terms[term].std() == pytest.approx(k / a, rel=2e-3)


def one_pass(backend, parents, offspring, grammar, vocabulary, data, generation):
    shared = (grammar, vocabulary, (np.uint32([1, 2]), generation))
    trials = stages.draw(1, parents, offspring.authors, *shared)
    return stages.write(trials, stages.test(backend, trials, data), parents, offspring, *shared)


compiled_pass = jax.jit(functools.partial(one_pass, cpu.KERNEL))


@pytest.fixture(autouse=True)
def on_the_host():
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


def arguments(formulas, y, names=DEFAULT_OPERATORS, max_size=40, authors=(RANDOM, RANDOM)):
    """One island with two parents, the first of which fits better, and 32 blank children each."""
    operators = frozenset(op.BY_NAME[name].token for name in names)
    programs = jax.tree.map(lambda a: a[None], gesr_jax.encode(formulas, length=SLOTS))
    sizes = lengths(programs.tokens)
    parents = Parents(programs, np.where(sizes > 0, np.float32([[1e-9, 1]]), np.inf), sizes)
    blank = Offspring(np.zeros((1, 64, SLOTS), np.uint32), np.int32([authors]).repeat(32, axis=1))
    copies = [Data(*map(np.float32, (X.T, y, np.ones(100))))] * stages.SUBSAMPLES
    by_island = (make_grammar(operators, [0, 1, 2], max_size), stages.vocabulary(operators))
    return parents, blank, *stacked([(*by_island, stacked(copies))])


def children(*given, passes=6, **options):
    inputs, trees = arguments(*given, **options), []
    for generation in range(passes):
        genes, authors = compiled_pass(*inputs, np.uint32(generation))
        tokens, constants = (np.asarray(part)[0] for part in variation.unpack(genes))
        is_new = np.asarray(authors)[0] == INSERTION
        np.testing.assert_array_equal(well_formed(tokens, 3), is_new)
        assert np.isfinite(constants).all()
        trees += map(from_preorder, tokens[is_new], constants[is_new])
    return trees


@np.errstate(all="ignore")
def least_unexplained(trees, y):
    return np.nanmin([1 - np.corrcoef(values(tree, X.T), y)[0, 1] ** 2 for tree in trees])


@pytest.mark.parametrize(
    ("parent", "law"),
    [
        ("x0*sqrt(x1 + 2)", A * np.sqrt(B + 2 + 0.07 * C / A)),  # a term, inside a function
        ("x0 + x1**3*x2", A + B**3 * C * (1 + 0.37 * np.sin(A))),  # a factor
        ("x0*x2 + tanh(0.4*x1 - 0.3)", A * C + 0.7 * np.log(B)),  # for an approximation
        ("sin(x0 + x1*x2)", np.sin(A + B * C) + 0.3 * (A + B * C)),  # a part that occurs twice
    ],
)
def test_some_child_is_the_law_before_any_fit(parent, law):
    assert least_unexplained(children([parent, "x0"], law), law) < 1e-6
    shuffled = np.random.default_rng(0).permutation(law)
    assert least_unexplained(children([parent, "x0"], shuffled), law) > 1e-5


@pytest.mark.parametrize("names", [["+", "*"], ["+", "*", "/", "erf"], list(op.BY_NAME)])
@pytest.mark.parametrize("max_size", [8, 64])
def test_children_keep_to_the_operators_and_the_size(names, max_size):
    parent = "+".join(["x0*x1"] * (max_size // 4 - 1))
    trees = children([parent, "x0"], A * B - C - np.sin(A), names, max_size)
    used = {node.token for tree in trees for node in tree.walk() if node.children}
    assert {op.ADD.token, op.MUL.token} <= used <= {op.BY_NAME[name].token for name in names}
    assert max(tree.size for tree in trees) in (max_size - 1, max_size)


def test_a_parent_that_the_editors_took_is_left_to_them():
    inputs = arguments(["x0*x1", "x2"], A * B + C, authors=(EDITORS, RANDOM))
    authors = np.asarray(compiled_pass(*inputs, np.uint32(0)).authors)[0]
    assert set(authors[:32]) == {EDITORS} and INSERTION in authors[32:]
    inputs = arguments(["x0*x1", "x2"], A * B + C, authors=(EDITORS, EDITORS))
    assert not np.any(compiled_pass(*inputs, np.uint32(0)).genes)


@pytest.mark.parametrize("parent", ["1.5", "log(x0 - 2)", "exp(200*x0)", "x0 - x0"])
def test_a_constant_or_undefined_parent_has_well_formed_children(parent):
    assert children([parent, parent], A * B, passes=1)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_pass_lowers_for_accelerators(monkeypatch, platform):
    monkeypatch.setattr(maths, "on_cpu", lambda: False)
    step = jax.jit(functools.partial(one_pass, portable))
    traced = step.trace(*arguments(["x0", "x1"], A), np.uint32(0))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "HIGHEST" in text and "callback" not in text and "lapack" not in text


@pytest.mark.parametrize("seed", range(2))
def test_a_search_with_insertion_finds_a_sum_of_three_terms_on_a_small_budget(seed):
    y = 1.7 * A * B - 0.6 * np.sin(C) + 2.3 * C / A
    result = gesr_jax.search(X, y, max_evaluations=12_000, guidance=ONLY_INSERTION, seed=seed)
    assert result.stop_reason == "exact"
    assert 0 < result.guided_evaluations < result.evaluations / 3


@pytest.mark.parametrize(
    ("rows", "options", "reason"),
    [
        (49, {}, "50 rows"),
        (100, {"operators": ["*", "/"]}, r"operators + and *"),
        (100, {"template": "x0*f(x1)"}, "template"),
    ],
)
def test_a_search_says_when_it_cannot_insert_terms(rows, options, reason):
    y = np.random.default_rng(0).normal(size=rows)
    result = gesr_jax.search(X[:rows], y, max_evaluations=1000, guidance=ONLY_INSERTION, **options)
    assert reason in result.skipped["term insertion"]
    assert result.guided_evaluations == 0
