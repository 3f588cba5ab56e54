"""Formulas, tables and examples, against NumPy on plain lists."""

import csv
import itertools
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from gesr_jax.editors import symbols
from gesr_jax.editors.architecture import Architecture
from gesr_jax.language import operators as op
from gesr_jax.language.parsing import parse
from gesr_jax.language.population import host_arrays
from gesr_jax.language.tree import from_preorder, skeleton, values
from gesr_jax.training import examples, tasks
from gesr_jax.training.formulas import Laws
from gesr_jax.training.long_laws import CorpusLaws, NestedLaws
from gesr_jax.training.recipe import GROUP, DataSettings
from gesr_jax.training.skeletons import is_benchmark, skeleton_hashes
from gesr_jax.training.sources import damage, masking, misses, relaxed, searches
from gesr_jax.training.sources.grafts import Grafts

MODEL = Architecture()
SEARCH = Path(__file__).parents[2] / "search"


def stream(seed=0, **settings):
    return tasks.Tasks(random.Random(seed), DataSettings(**settings), MODEL)


def take(count, items):
    """Fails if there are fewer, so that no loop over them passes by being empty."""
    taken = list(itertools.islice(items, count))
    assert len(taken) == count
    return taken


def test_every_formula_of_the_benchmark_tables_is_known_as_one():
    formulas = runpy.run_path(str(SEARCH / "skeletons.py"))["formulas"]
    tables = (suite.read_text().splitlines() for suite in (SEARCH / "suites").glob("*.csv"))
    trees = [tree for table in tables for row in csv.DictReader(table) for tree in formulas(row)]
    assert len(trees) > 450
    assert all(map(is_benchmark, trees))
    # The stream checks formulas in its own spelling, which must not hide them.
    assert all(is_benchmark(tasks.as_written(tree)) for tree in trees if tree.columns())


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("x0*x1/x2**2", "3.7 * (x5/x1) * (x2/x1) - 4", True),
        ("x0*(x1 + 2*x2)", "x1*x0 - 5*x2*x1", True),
        ("x0*sin(2*x1)", "sin(x0)*x3", True),
        ("x0**0.37", "x1**1.91", True),
        ("sinh(1.3*x0)", "exp(x1) - exp(-x1)", True),
        ("x0*hypot(x1, x2)", "sqrt(x0**2 + x1**2)*x2", True),
        ("x0*sin(x1)", "x0*sin(x0)", False),
        ("x0*x1**2", "x0*x1**3", False),
        ("x0*x1 + x0*sin(x2)", "x0*x1 + x2*sin(x0)", False),
    ],
)
def test_a_skeleton_ignores_constants_names_and_order(first, second, alike):
    assert bool(skeleton_hashes(parse(first)) & skeleton_hashes(parse(second))) == alike


@pytest.mark.parametrize(
    ("laws", "share"), [(Laws, {}), (NestedLaws, {"nested": 1}), (CorpusLaws, {"corpus": 1})]
)
def test_the_stream_drops_benchmark_skeletons(monkeypatch, laws, share):
    drawn = itertools.cycle(["7*x3*x1/x0**2", "x2*sin(x0)**3/sqrt(x1 + x2)"])
    monkeypatch.setattr(laws, "draw", lambda _: parse(next(drawn)))
    for task in take(10, stream(natural=1, **share)):
        assert op.SIN.token in {node.token for node in task.law.walk()}


def test_no_form_of_a_benchmark_is_drawn_from_the_corpus():
    forms = CorpusLaws(random.Random(0), op.OPERATORS).forms
    assert len(forms) > 100 and not any(map(is_benchmark, forms))


def test_tasks_are_seeded_and_their_laws_explain_their_tables():
    found = take(150, stream(noisy=0, idle=0.5, natural=0.7))
    assert found[0].law == next(stream(noisy=0, idle=0.5, natural=0.7)).law != next(stream(1)).law
    assert 50 < sum(len(task.columns) > len(task.law.columns()) for task in found) < 100
    for law, columns, target, weights in found:
        outputs = values(law, columns)
        np.testing.assert_allclose(outputs / np.abs(outputs).max(), target, rtol=1e-9)
        assert law.size <= MODEL.length and (weights > 0).all() and not is_benchmark(law)


@pytest.mark.parametrize(("kind", "longest"), [("nested", 30), ("corpus", 20)])
def test_long_laws_keep_to_their_operators_and_explain_their_tables(kind, longest):
    names = ("+", "-", "*", "/", "^", "square", "cube", "sqrt", "log", "cosh", "atan2")
    settings = DataSettings(operators=names, natural=1, noisy=0, **{kind: 1})
    found = take(50, tasks.Tasks(random.Random(0), settings, Architecture(length=48)))
    assert longest <= max(task.law.size for task in found) <= 48
    assert any((task.columns < 0).any() for task in found)
    for law, columns, target, _ in found:
        outputs = values(law, columns)
        np.testing.assert_allclose(outputs / np.abs(outputs).max(), target, equal_nan=False)
        assert {op.BY_TOKEN[node.token].name for node in law.walk() if node.children} <= {*names}


def applied(example):
    """The child's tokens, by list surgery."""
    old = [int(token) for token in example.tokens if token]

    def subtree(start):
        return old[start : start + from_preorder(old[start:], [0] * len(old[start:])).size]

    place, new = int(example.place), []
    for symbol in example.span[example.span != symbols.PAD]:
        if symbol in symbols.COPIES:
            start = place + (symbol != symbols.SELF)
            new += subtree(start + len(subtree(start)) * (symbol == symbols.LAST))
        elif symbol >= symbols.FIRST_COLUMN:
            new.append(op.FIRST_VARIABLE + symbol - symbols.FIRST_COLUMN)
        else:
            new.append(symbols.TOKENS[symbol])
    return old[:place] + new + old[place + len(subtree(place)) :]


def test_an_edit_turns_its_parent_into_its_child():
    source, rng, edits = stream(), random.Random(0), 0
    for _ in range(300):
        parent = source.random_tree(3)
        graft = rng.choice([source.random_tree(3), *parent.walk()])
        child = parent.replace(rng.randrange(parent.size), rng.choice(list(graft.walk())))
        tokens, constants = host_arrays([parent, child], 64)
        written = examples.as_symbols(tokens[1], constants[1])
        example = examples.edit(tokens[0], constants[0], tokens[1], written, Architecture(span=64))
        assert (example is None) == (tokens[0] == tokens[1]).all()
        if example:
            assert applied(example) == [node.token for node in child.walk()]
            assert example.grows == (child.size > parent.size)
            edits += 1
    assert edits > 200


def each(group):
    assert len(group.examples.tokens) == GROUP
    return [type(group.examples)(*fields) for fields in zip(*group.examples, strict=True)]


def test_a_masked_subtree_and_its_span_make_up_the_law():
    for group in take(20, masking.subtrees(stream())):
        laws = {
            tuple(np.maximum(applied(example), op.FROZEN))
            for example in each(group)
            if example.is_hole
        }
        assert len(laws) == 1


@pytest.mark.parametrize("source", [damage.damage, searches.mutations, misses.misses])
def test_logged_and_undone_edits_give_whole_programs_both_larger_and_not(source):
    sizes = []
    for group in take(20, source(stream())):
        for hole in (example for example in each(group) if example.place >= 0):
            child = applied(hole)
            tree = from_preorder(child, [1] * len(child))
            assert tree.size == len(child) <= MODEL.length
            assert set(tree.columns()) <= set(group.table.visible_columns)
            sizes.append(hole.grows)
    assert 0.25 < np.mean(sizes) < 0.75


def test_grafts_are_whole_programs_and_among_them_are_the_steps_to_the_law():
    law, parents = parse("x0*log(x1 + x2) + 2.5*sin(x3)"), ["x0*log(x1 + x2)", "x0*(x1 + x2)/x3"]
    grafts = Grafts(law, 14, np.random.default_rng(0))
    tokens, constants, _ = grafts.children(*host_arrays([*map(parse, parents)], 14), 3000)
    first, second = (
        [(from_preorder(*child), child[0]) for child in zip(*family, strict=True) if child[0][0]]
        for family in zip(tokens, constants, strict=True)
    )
    assert all(tree.size == np.count_nonzero(row) for tree, row in first + second)
    assert len(second) < 3000  # those that would be too long are blank
    assert skeleton(law) in {skeleton(tree) for tree, _ in first}
    steps = {parse(text) for text in ("x0*log(x1 + x2)/x3", "x0*(x1 + x2)", "x0*(x1 + x2)/sin(x3)")}
    assert steps <= {tree for tree, _ in second}


def test_only_the_laws_that_a_search_fails_on_count_as_missed(monkeypatch):
    easy, hard = "x0**3*cos(x0)", "x0*sin(x1*x2 + 1.7*x3)/(x4 + log(x1 + 2.3*x0*x3))"
    drawn = itertools.cycle([easy, hard])
    monkeypatch.setattr(Laws, "draw", lambda _: parse(next(drawn)))
    monkeypatch.setattr(tasks, "is_benchmark", lambda _: False)
    sizes = [task.law.size for task, *_ in misses.missed(stream(natural=1, noisy=0, idle=0))]
    assert sum(size > 15 for size in sizes) >= 4 and sum(size < 10 for size in sizes) <= 1


def test_the_relaxed_gradient_matches_finite_differences_and_leads_to_the_right_symbols():
    columns = np.random.default_rng(0).uniform(0.5, 2, (2, 40))
    target = columns[0] * np.sin(1.5 * columns[1])
    operators = [op.ADD, op.MUL, op.DIV, op.SIN, op.EXP, op.LOG]
    relaxation = relaxed.Relaxation(parse("x0 + exp(1.2*x1)"), [0, 2], operators, columns)
    point = relaxation.start + np.random.default_rng(1).normal(0, 0.3, relaxation.start.shape)
    expected = approx_fprime(point, lambda point: relaxation.error(point, target)[0], 1e-7)
    np.testing.assert_allclose(relaxation.error(point, target)[1], expected, rtol=1e-3, atol=1e-5)

    point[:] = 0
    point[[1, 5, -1]] = 30, 30, 1.5  # the logits of * and sin, and the constant
    tree, origins = relaxation.discretised(point)
    assert (tree, origins) == (parse("x0 * sin(1.5*x1)"), list(range(6)))
    assert relaxation.error(point, target)[0] < 1e-20
    point[5:10] = 0, 0, 0, 0, 30  # the function becomes x1, and loses its argument
    assert relaxation.discretised(point) == (parse("x0 * x1"), [0, 1, 2])


def test_algorithm_2_masks_only_tokens_that_it_changed():
    for example in each(next(relaxed.relaxed(stream()))):
        shown, is_masked = (
            examples.as_symbols(example.tokens, example.constants),
            example.answers > 0,
        )
        assert is_masked.any() and (shown[is_masked] != symbols.PAD).all()
        assert (shown != example.answers)[is_masked].all()
