"""Seeded random input to each parser: the right result, or a ValueError that says something."""

import argparse
import json
import random
from pathlib import Path

import numpy as np
import pint
import pytest
from oracles import random_formula

import gesr_jax
from gesr_jax.cli import fit, fit_columns
from gesr_jax.engine.checkpoints import Checkpoint
from gesr_jax.language.parsing import parse, parse_named
from gesr_jax.language.printing import to_text
from gesr_jax.language.tree import values
from gesr_jax.problem.knowledge.template import check_template
from gesr_jax.problem.knowledge.units import Units, check_units
from gesr_jax.results import storage

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SAMPLES, NAMES = Path(__file__).with_name("samples"), ["x0", "x1", "x2"]
X = np.random.default_rng(0).uniform(0.5, 2, (3, 8))
SIGNS = [
    *"+-*/^(),.` e9²٣π\u2212\n\0",
    "**",
    "1e999",
    "f(",
    "sin(",
    "x1",
    "pi",
    "(" * 70,
    "9" * 400,
]
MARKS = [*',;\t|"#%\n\r\0 .-e9é\ufeff', "\n\n", "y", "Total", "NA", "2024-13-45", "9" * 400]
ROUNDS = 50


def mutated(rng, text, pieces):
    """With up to three short stretches replaced, removed or doubled."""
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(text))
        end = start + rng.choice([0, 0, 1, 3, 12])
        text = text[:start] + rng.choice([*pieces, text[:0], 2 * text[start:end]]) + text[end:]
    return text


def outcomes(read, inputs):
    """Each input that was read, with its result. Some must be, and some must be refused."""
    results, refused = [], 0
    for given in inputs:
        try:
            results.append((given, read(given)))
        except ValueError as error:
            refused += 1
            is_ours = "gesr_jax" in str(pytest.ExceptionInfo.from_current().traceback[-1].path)
            assert is_ours and len(str(error)) > 20, f"{error!r} for {given!r:.500}"
    assert results and refused
    return results


def formulas(count):
    rng, generator = random.Random(0), np.random.default_rng(0)
    return [mutated(rng, random_formula(generator, 3), SIGNS) for _ in range(count)]


def test_a_formula_that_is_read_prints_to_one_of_the_same_values():
    for text, tree in outcomes(lambda text: parse(text, NAMES), formulas(20 * ROUNDS)):
        again = values(parse(to_text(tree, NAMES), NAMES), X)
        np.testing.assert_allclose(again, values(tree, X), 1e-6, 1e-12, err_msg=text)


def test_each_constant_of_a_formula_has_a_name():
    found = outcomes(lambda text: parse_named(text, NAMES[:1], None), formulas(10 * ROUNDS))
    for text, (tree, labels) in found:
        assert len(tree.free_values()) == len(labels), text


def test_a_template_matches_its_own_starting_formulas():
    rng, text = random.Random(0), "f(x0) * exp(-g(x1, x2)) + b * x2**2 / (c - 1.5)"
    texts = [mutated(rng, text, SIGNS) for _ in range(20 * ROUNDS)]
    for text, template in outcomes(lambda text: check_template(text, NAMES, 40), texts):
        for tree in template.starters():
            assert len(template.parts(tree)) == len(template.names), text


def test_a_unit_that_is_read_has_the_size_that_pint_gives_it():
    def size(text):
        units = Units({"x": text, "y": ""}, fitted_constants_have_units=True)
        return check_units(units, ["x"], "y")[0].sizes[0]

    rng, pieces = random.Random(0), [*"*/^()-., 2²%°#", "**", "km", "degC", "e3"]
    texts = [mutated(rng, "2.5 kg*km**2/min", pieces) for _ in range(3 * ROUNDS)]
    registry = pint.get_application_registry()
    for text, found in outcomes(size, [*texts, "9**(99*99*99*99)", "min⁹⁹⁹⁹⁹⁹⁹⁹⁹"]):
        assert found == pytest.approx(registry.Quantity(text).to_base_units().magnitude), text


@pytest.fixture
def read_table(tmp_path):
    fit.add_options(parser := argparse.ArgumentParser())
    options = parser.parse_args([str(tmp_path / "a.csv"), "--target", "y"])

    def read(text):
        options.file.write_bytes(text.encode())
        columns, data, _ = fit_columns.read_columns(options)
        return {name.lower(): column for name, column in (columns | data["y"]).items()}

    return read


def saved(rng):
    """A table's text, with a random choice of people's habits, and its columns of numbers."""
    count, digits = rng.randint(6, 12), rng.choice([1, 2, 4])
    table = {name: [round(rng.gauss(5, 9), digits) for _ in range(count)] for name in "aby"}
    names, separator = rng.sample([*table], 3), rng.choice(",;\t| ")
    mark = "." if separator == "," else rng.choice(".,")
    rows = [[f"R{row}", *(table[name][row] for name in names)] for row in range(count)]
    extras = [
        (count, ["Total", *(round(sum(table[name]), digits) for name in names)]),
        (rng.randint(0, count), ["#R0", 1, 2, 3]),
        (rng.randint(0, count), []),
        (0, ["-", "kg", "s", "J"]),
    ]
    for place, row in extras:
        rows[place:place] = [row] * (rng.random() < 0.4)
    rows.insert(0, [rng.choice([str.upper, str.lower])(name) for name in ("run", *names)])
    ending, quote = rng.choice(["\n", "\r\n", "\r"]), rng.choice(["", '"'])
    lines = [separator.join(quote + str(c).replace(".", mark) + quote for c in row) for row in rows]
    title = rng.choice(["", "\ufeff", "y against a\n", "# y and b\n\n", "Rows,12\nTarget,y\n"])
    return title + ending.join(lines) + rng.choice(["", ending, "\n# the end"]), table


def test_a_table_reads_the_same_however_it_is_saved(read_table):
    rng = random.Random(0)
    for text, table in (saved(rng) for _ in range(2 * ROUNDS)):
        assert {name: list(column) for name, column in read_table(text).items()} == table, text


def test_a_damaged_table_gives_finite_columns_of_one_length(read_table):
    rng = random.Random(0)
    dated = "day,y\n" + "".join(f"{day}/01/2024 8:00,{day}\n" for day in range(9, 15))
    texts = [mutated(rng, rng.choice([saved(rng)[0], dated]), MARKS) for _ in range(3 * ROUNDS)]
    for text, columns in outcomes(read_table, texts):
        assert len({len(column) for column in columns.values()}) == 1, text
        assert all(np.isfinite(c).all() for c in columns.values() if c.dtype == float), text


STORED = ["0.4.0/formula.json", "result-v1.json", "system-v2.json"]


@pytest.mark.parametrize("name", STORED)
def test_a_damaged_result_is_refused_or_whole(name, tmp_path):
    def load(content):
        (tmp_path / "a.json").write_bytes(content)
        return repr(gesr_jax.load(tmp_path / "a.json"))

    rng, whole = random.Random(0), (SAMPLES / name).read_bytes()
    contents = [mutated(rng, whole, [b" ", b"9", b"[", b'"', b"\xff"]) for _ in range(ROUNDS)]
    assert {shown for _, shown in outcomes(load, [whole, *contents])} == {load(whole)}


@pytest.mark.parametrize("name", STORED)
def test_a_result_that_another_program_wrote_wrongly(name, tmp_path):
    """Its checksum is right, but one value is not."""

    def altered(node):
        if not (node and isinstance(node, dict | list)) or rng.random() < 0.1:
            return rng.choice([None, "x", -1, 1e99, 10**400, 0.5, [], {}, [[]], True])
        key = rng.choice([*node] if isinstance(node, dict) else range(len(node)))
        node = node.copy()
        node[key] = altered(node[key])
        return node

    def load(document):
        signed = isinstance(document, dict) and document | {"checksum": storage.checksum(document)}
        (tmp_path / "a.json").write_text(json.dumps(signed))
        return gesr_jax.load(tmp_path / "a.json")

    rng, whole = random.Random(0), json.loads((SAMPLES / name).read_text())
    del whole["checksum"]
    found = outcomes(load, [altered(whole) for _ in range(ROUNDS)])
    assert {type(loaded) for _, loaded in found} == {type(load(whole))}


def test_a_damaged_checkpoint_is_refused_or_whole(tmp_path):
    def read(content):
        checkpoint.path.write_bytes(content)
        return checkpoint.read({"data": "0"})["tokens"].tolist()

    rng, checkpoint = random.Random(0), Checkpoint(tmp_path / "a.npz")
    checkpoint.write({"data": "0"}, {"tokens": np.arange(50)})
    whole = checkpoint.path.read_bytes()
    contents = [bytearray(whole) for _ in range(3 * ROUNDS)]
    for content in contents:
        content[rng.randrange(len(whole))] = rng.randrange(256)
    assert all(tokens == list(range(50)) for _, tokens in outcomes(read, contents))
