"""What the editors are shown: tables, hints, and their stored weights."""

import dataclasses
import io
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import traverse_util
from scipy.special import softmax

from gesr_jax import encode
from gesr_jax.editors import hints, load_editors, passes, symbols, tables
from gesr_jax.editors.choices import SamplingLimits, allowed_symbols, chosen
from gesr_jax.editors.extension import with_length
from gesr_jax.editors.models import NEVER, Network
from gesr_jax.evolution.draws import Draws
from gesr_jax.kernels import backends
from gesr_jax.language import operators as op
from gesr_jax.language.population import stacked

STORED = Path(__file__).parents[1] / "samples" / "run-v1"
RNG = np.random.default_rng(0)
COLUMNS = RNG.uniform(1, 3, (3, 64))
TARGET = COLUMNS[0] * np.sin(COLUMNS[1]) / COLUMNS[2] ** 2


def table(columns, target, rows=64):
    return stacked([tables.make_table(columns, target, np.ones(len(target)), rows)])


def network(editors):
    weights = {"params": traverse_util.unflatten_dict(dict(editors.weights), sep="/")}
    return Network(editors.architecture).bind(weights)


encoded = jax.jit(lambda table_features: network(load_editors()).encoder(table_features).tokens)


@pytest.mark.parametrize("rows", [1, 3, 64, 1000])
def test_the_encoder_ignores_the_order_of_rows(rows):
    columns, order = RNG.normal(size=(3, rows)), RNG.permutation(rows)
    target = np.round(columns[0] * columns[1])  # with ties
    table_features = tables.table_features(table(columns, target))
    np.testing.assert_equal(
        table_features, tables.table_features(table(columns[:, order], target[order]))
    )
    backwards = table_features._replace(
        rows=table_features.rows[:, ::-1], has_row=table_features.has_row[:, ::-1]
    )
    np.testing.assert_allclose(
        encoded(table_features), encoded(backwards), atol=1e-4, equal_nan=False
    )


@pytest.mark.parametrize("scale", [0, 1e-300, 1e-30, 1e30, 1e300])
def test_tables_of_any_magnitude_are_described_by_small_numbers(scale):
    scaled = table(COLUMNS * [[scale], [1], [-scale]], TARGET * scale)
    table_features, hint_data = tables.table_features(scaled), tables.hint_data(scaled)
    assert all(
        np.abs(part).max() < 100
        for part in (table_features.rows, table_features.summaries, hint_data.basis)
    )
    assert np.isfinite(encoded(table_features)).all()


def test_of_many_columns_the_useful_ones_are_visible():
    columns = RNG.uniform(-2, 2, (100, 128))
    target = columns[17] ** 2 + 1.5 * columns[93]
    seen = [tables.choose_columns(columns, target, list(range(100)), RNG) for _ in range(5)]
    assert all(len(set(columns)) == 10 and {17, 93} < set(columns) for columns in seen)
    assert len({tuple(columns) for columns in seen}) > 1


def parent_features(editors, formulas):
    described = table(COLUMNS, TARGET, editors.architecture.rows)
    programs = jax.tree.map(lambda part: part[None], encode(formulas, length=56))
    describe = jax.jit(passes.describe, static_argnums=(0, 1))
    return described, describe(
        editors.architecture, backends.choose("auto"), programs, tables.hint_data(described)
    )


def test_hints_ask_accelerators_for_full_precision():
    hint_data = tables.hint_data(table(COLUMNS, TARGET, 32))
    tried = np.ones((1, 1, 2, 4, hint_data.target.shape[-1]), np.float32)
    lowered = jax.jit(hints.hints).trace(tried, hint_data).lower(lowering_platforms=("tpu",))
    products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert products
    assert all("[HIGHEST, HIGHEST]" in line for line in products)


def test_hints_are_partial_correlations_with_the_residual():
    formulas = ["x0 * sin(x1)", "log(x0 - 9)", "+".join(["x0"] * 25)]
    _, (_, text, told) = parent_features(load_editors(), formulas)
    fit = COLUMNS[0] * np.sin(COLUMNS[1])

    def beyond_the_line(given):
        return given - np.polyval(np.polyfit(fit, given, 1), fit)

    def promise(direction):
        correlation = np.corrcoef(beyond_the_line(direction), beyond_the_line(TARGET))[0, 1]
        return correlation / np.sqrt(1.03 - correlation**2)

    logs = np.log(COLUMNS[2]) - np.log(COLUMNS[2]).mean()
    assert told.pairs[0, 0, 0, 2, 0] == pytest.approx(promise(fit * logs), rel=0.02)
    shifted = COLUMNS[0] * np.cos(COLUMNS[1]) * COLUMNS[2]  # x1 + c*x2 in the place of x1
    assert told.pairs[0, 0, 3, 2, 7] == pytest.approx(promise(shifted), abs=0.02)
    assert text.sizes[0, 0, :5].tolist() == [4, 1, 2, 1, 0]
    assert text.above[0, 0, 1:4].tolist() == text.symbols[0, 0, np.array([0, 0, 2])].tolist()
    assert not text.symbols[0, 2].any()  # too long to read
    assert all(np.isfinite(part).all() for part in told)


@pytest.mark.parametrize("temperature", [0, 1, 3])
def test_choices_follow_the_softmax_and_never_take_what_is_barred(temperature):
    logits = np.float32([NEVER, 1, NEVER, 2.5, np.nan, -1, NEVER])
    limits, draws = (
        SamplingLimits(None, None, None, temperature),
        Draws(np.uint32([1, 2]), np.uint32(0)),
    )
    choose = jax.jit(
        lambda logits: [chosen(greedy, draws, logits, limits) for greedy in (False, True)]
    )
    sampled, greedy = choose(np.tile(logits, (20_000, 1)))
    counts = np.bincount(sampled, minlength=7)
    expected = softmax(np.nan_to_num(logits.astype(float)) / max(temperature, 1e-9))
    np.testing.assert_allclose(counts / 20_000, expected, atol=0.012)
    assert not counts[logits == NEVER].any() and (greedy == 3).all()


def test_symbols_keep_the_arities_of_their_tokens():
    np.testing.assert_array_equal(symbols.arity(np.arange(symbols.COUNT)), symbols.ARITY)


def test_every_built_in_operator_is_read_and_written_as_itself():
    tokens = np.array([operator.token for operator in op.OPERATORS])
    read = symbols.read(np, tokens, np.zeros(len(tokens)), np.arange(symbols.COLUMNS))
    np.testing.assert_array_equal(symbols.TOKENS[read], tokens)
    custom = [op.CUSTOM_IDS[1].start + 1, op.CUSTOM_IDS[2].start + 1]
    assert symbols.ARITY[symbols.of_operator(np.array(custom))].tolist() == [1, 2]
    allowed = allowed_symbols(frozenset([*tokens.tolist(), *custom]), 0)
    assert set(np.flatnonzero(allowed[symbols.FIRST_OPERATOR :]) + symbols.FIRST_OPERATOR) == {
        *read
    }


def test_editors_of_format_1_read_the_operators_that_they_lacked_as_they_did():
    stored = dict(np.load(STORED / "editors.npz"))
    tables_by_symbol = [name for name in stored if "by_symbol" in name]
    assert len(tables_by_symbol) == 7
    weights, erf, minimum = load_editors(STORED).weights, 39, 23  # as format 1 numbered them
    tokens = np.array([op.SINH.token, op.NEG.token, 32, op.HYPOT.token, 48, op.RELU.token])
    for name in tables_by_symbol:
        expected = stored[name][[erf, erf, erf, minimum, minimum, 41]]
        np.testing.assert_array_equal(weights[name][symbols.of_operator(tokens)], expected)


def stored_answers(editors):
    some = symbols.of_operator(op.STEP.token) + np.arange(2), symbols.FIRST_COLUMN + np.arange(3)
    some = np.concatenate(some)
    hint_data, (_, text, told) = parent_features(editors, ["x0 * sin(x1) + 0.4"])

    @jax.jit
    def answers():
        bound = network(editors)
        data = bound.encoder(tables.table_features(hint_data))
        reading, writer = bound.mutation(data, text, told), bound.mutation.writer
        decoder = writer.start(reading.nodes[0, :, 0], reading.keys[0, :, 0], np.ones(1, bool))
        span = writer(decoder, np.int32([symbols.FIRST_COLUMN]), np.int32([2]))[1]
        donor = bound.crossover(data, text, text)[1]
        return (
            reading.places[0, 0, :6, 1],
            bound.mutation.fill(reading)[0, 0, 0, some],
            span[0, some],
            donor[0, 0, 1, :6],
        )

    return np.concatenate(answers())


def test_stored_editors_of_format_1_give_the_answers_that_they_gave():
    expected = json.loads(STORED.with_name("editors-v1-answers.json").read_text())
    np.testing.assert_allclose(stored_answers(load_editors(STORED)), expected, atol=5e-3)


def test_editors_that_are_made_longer_give_the_same_answers():
    editors, expected = load_editors(STORED), STORED.with_name("editors-v1-answers.json")
    sizes = dataclasses.replace(editors.architecture, length=20, span=20)
    longer = dataclasses.replace(
        editors, architecture=sizes, weights=with_length(editors.weights, 20)
    )
    np.testing.assert_allclose(stored_answers(longer), json.loads(expected.read_text()), atol=5e-3)


def test_stored_editors_of_format_2_hold_what_format_1_becomes():
    first, second = (load_editors(STORED.with_name(f"run-v{version}")) for version in (1, 2))
    assert (
        json.loads(np.load(STORED.with_name("run-v2") / "editors.npz")["header.json"].item())[
            "version"
        ]
        == 2
    )
    assert (first.architecture, first.steps) == (second.architecture, second.steps)
    for name, array in first.weights.items():
        np.testing.assert_allclose(second.weights[name], array, atol=1e-6)


def test_editors_survive_being_stored(tmp_path):
    (tmp_path / "editors.npz").write_bytes(load_editors(STORED).to_bytes())
    np.testing.assert_equal(
        *(dataclasses.asdict(load_editors(folder)) for folder in (tmp_path, STORED))
    )


def changed(change):
    arrays = dict(np.load(STORED / "editors.npz"))
    change(arrays)
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "damaged"),
        (b"some text", "damaged"),
        ((STORED / "editors.npz").read_bytes()[:9000], "damaged"),
        (changed(lambda arrays: arrays.pop("header.json")), "damaged"),
        (changed(lambda arrays: arrays["encoder/seeds"].fill(np.nan)), "damaged"),
        (
            changed(
                lambda arrays: arrays.update(
                    {"header.json": '{"format": "gesr-jax editors", "version": 9}'}
                )
            ),
            "Upgrade",
        ),
    ],
    ids=["missing", "empty", "text", "cut short", "other arrays", "NaN", "newer"],
)
def test_a_bad_file_of_editors_is_refused_with_the_cause(tmp_path, content, message):
    if content is not None:
        (tmp_path / "editors.npz").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load_editors(tmp_path)
