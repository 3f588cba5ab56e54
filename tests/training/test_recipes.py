import contextlib
import dataclasses
import multiprocessing
import re
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import pytest

from gesr_jax.editors import load_editors
from gesr_jax.editors.schedule import SHIPPED_SIZES
from gesr_jax.kernels import backends
from gesr_jax.training import feed, loop
from gesr_jax.training.recipe import GROUP, RunSettings, Stage, read_recipe
from gesr_jax.training.step import DEVICES, Trainer

RECIPES = Path(__file__).parents[2] / "train"
TINY = Path(__file__).with_name("tiny.toml")


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("width = 8", "widht = 8", "model.widht is not a key of a recipe. Did you mean 'width'?"),
        ("[optimiser]", "[optimizer]", "Did you mean 'optimiser'?"),
        ("width = 8", "width = 9", "model.width must be a multiple of model.heads"),
        ("width = 8", 'width = "8"', "model.width must be a whole number"),
        ("heads = 2", "heads = true", "model.heads must be a whole number"),
        ("learning_rate = 1e-2", "learning_rate = nan", "optimiser.learning_rate must be"),
        ("mutation = 24", "mutation = 20", "batch.mutation must be a multiple of 8"),
        ("steps = 2\nmut", "steps = 0\nmut", "stages[1].steps"),
        ("damage = 1", "damage = -1", "stages[0].mutation.damage"),
        ("damage = 1", "guided = 1", "stages[0].mutation.guided is not a key"),
        ("{ searches = 1 }", "{ guided = 1 }", "stages[0].crossover.guided needs"),
        ("{ tokens = 1 }", "{ tokens = 0 }", "stages[1].mutation must give"),
        ("{ tokens = 1 }", "3", "stages[1].mutation must be a table"),
        ('"sin"', '"sine"', "data.operators holds the unknown 'sine'"),
        ("decay_steps = 4", "decay_steps = 40", "optimiser.decay_steps"),
        ("rows = 16", "rows = ", "line 12"),
        ("[model]", "start = 3\n[model]", "start must be text"),
        ("epochs = 2", "length = 13", "stages[0].length must not be above model.length"),
        ("steps = 2\nmut", "length = 8\nsteps = 2\nmut", "needs the model's own length"),
        ("[data]", "[data]\nnested = 0.7\ncorpus = 0.4", "data.nested and data.corpus"),
    ],
)
def test_a_bad_recipe_is_refused_by_its_key(tmp_path, old, new, named):
    (tmp_path / "bad.toml").write_text(TINY.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=re.escape(named)):
        read_recipe(tmp_path / "bad.toml")


def test_the_shipped_editors_are_those_of_their_recipe():
    recipe, editors = read_recipe(RECIPES / "shipped.toml"), load_editors()
    assert editors.architecture == recipe.model == SHIPPED_SIZES
    assert editors.steps == recipe.steps
    assert len(editors.to_bytes()) < 8e6
    assert recipe.steps * recipe.batch.mutation > 1e6


def test_sources_get_their_shares_and_only_epochs_repeat_a_shard():
    recipe = read_recipe(RECIPES / "smoke.toml")
    first, second = (
        [s for block in feed.blocks(recipe, i) for s in block["mutation"]] for i in (0, 1)
    )
    assert (
        len(first) * recipe.data.shard_steps * GROUP
        == recipe.stages[0].steps * recipe.batch.mutation
    )
    assert Counter(shard.source for shard in set(first)) == recipe.stages[0].mutation
    assert set(Counter(first).values()) == {recipe.stages[0].epochs}
    assert second and not set(first) & set(second)


def test_a_stage_with_a_length_has_batches_of_that_length(tmp_path):
    stages = (Stage(mutation={"subtrees": 1}, length=9), Stage(mutation={"subtrees": 1}))
    recipe = dataclasses.replace(read_recipe(TINY), stages=stages)
    with contextlib.closing(feed.Feed(recipe, tmp_path, None, feed.Layout(1))) as source:
        batches = [next(source.batches(stage, 0))["mutation"] for stage in (0, 1)]
    assert [batch.part.examples.tokens.shape[-1] for batch in batches] == [9, 12]


@pytest.mark.parametrize(("devices", "processes"), [(1, 1), (3, 1), (2, 2), (4, 3)])
def test_every_slot_goes_to_one_device(devices, processes):
    slots = np.array(
        [feed.Layout(devices, process, processes).slots(7) for process in range(processes)]
    )
    assert sorted(slots[slots >= 0]) == list(range(7))


def test_batches_are_the_same_from_a_thread_a_worker_or_a_worker_that_is_killed(tmp_path):
    def first_batch(workers, killed=False, cache=None):
        stages = (Stage(mutation={"tokens": 1, "subtrees": 1}),)
        recipe = dataclasses.replace(
            read_recipe(TINY), stages=stages, run=RunSettings(workers=workers)
        )
        with contextlib.closing(feed.Feed(recipe, tmp_path, cache, feed.Layout(1))) as source:
            batches = source.batches(0, 7)
            for worker in multiprocessing.active_children() if killed else ():
                worker.terminate()
            return next(batches)

    expected = first_batch(0, cache=str(tmp_path))
    assert jax.tree.leaves(expected)
    np.testing.assert_equal(first_batch(1), expected)
    with pytest.warns(UserWarning, match="A worker has ended"):
        np.testing.assert_equal(first_batch(1, killed=True), expected)
    (shard, *_) = tmp_path.glob("mutation-subtrees-*")
    shard.write_bytes(shard.read_bytes()[:500])
    np.testing.assert_equal(first_batch(0, cache=str(tmp_path)), expected)


@pytest.mark.parametrize(("kept", "times"), [(0, 2), (6, 1)])
def test_kept_shards_are_prepared_once_for_all_epochs(tmp_path, monkeypatch, kept, times):
    made, prepared = [], feed.prepared
    monkeypatch.setattr(feed, "prepared", lambda *given: made.append(given[1]) or prepared(*given))
    stages = (Stage(steps=20, epochs=2, mutation={"tokens": 1}),)
    run = RunSettings(workers=0, kept_shards=kept)
    recipe = dataclasses.replace(read_recipe(TINY), stages=stages, run=run)
    with contextlib.closing(feed.Feed(recipe, tmp_path, None, feed.Layout(1))) as source:
        batches = list(source.batches(0, 0))
    assert list(Counter(made).values()) == [times] * 6
    np.testing.assert_equal(batches[10:], batches[:10])


@pytest.mark.parametrize("first", [0, 7, 13])
def test_echoes_repeat_a_shard_at_once_and_prepare_it_once(tmp_path, monkeypatch, first):
    def batches(stage, first):
        recipe = dataclasses.replace(read_recipe(TINY), stages=(stage,))
        with contextlib.closing(feed.Feed(recipe, tmp_path, None, feed.Layout(1))) as source:
            return list(source.batches(0, first))

    fresh = batches(Stage(steps=10, mutation={"tokens": 1}), 0)
    made, prepared = [], feed.prepared
    monkeypatch.setattr(feed, "prepared", lambda *given: made.append(given[1]) or prepared(*given))
    echoed = batches(Stage(steps=20, echoes=1, mutation={"tokens": 1}), first)
    np.testing.assert_equal(echoed, (fresh[:5] * 2 + fresh[5:] * 2)[first:])
    assert set(Counter(made).values()) == {1}


def test_the_next_shards_are_made_during_the_first_echo(tmp_path, monkeypatch):
    ordered, make = [], feed.Feed._make
    monkeypatch.setattr(feed.Feed, "_make", lambda *given: ordered.append(given[1]) or make(*given))
    stages = (Stage(steps=30, echoes=1, mutation={"tokens": 1}),)
    recipe = dataclasses.replace(read_recipe(TINY), stages=stages)
    with contextlib.closing(feed.Feed(recipe, tmp_path, None, feed.Layout(1))) as source:
        next(source.batches(0, 0))
    first, _, second, *_ = feed.blocks(recipe, 0)
    assert ordered == first["mutation"] + second["mutation"]


def test_the_paper_sized_step_lowers_for_accelerators_in_mixed_precision():
    recipe = read_recipe(RECIPES / "paper.toml")
    trainer, parts = Trainer(recipe, backends.choose("jax"), "gpu"), feed.dummy_parts(recipe)
    slots = np.zeros((1, recipe.batch.mutation // GROUP), np.int32)
    batch = {editor: feed.share_of(part, slots) for editor, part in parts.items()}
    state = jax.tree.map(lambda array: array[None], trainer.first_state(parts))
    # The JAX machine holds nothing for one platform, so a single trace serves both.
    traced = jax.jit(jax.pmap(trainer.train, DEVICES)).trace(state, batch, np.zeros(1, np.int32))
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "x2048xbf16>" in text and "all_reduce" in text
    assert "gesr_evaluate" not in text
    # On a GPU, scatters into the embeddings made a step forty times as long.
    scattered = re.findall(r'"stablehlo\.scatter".*?\}\) : .*? -> tensor<(\w+)>', text, re.DOTALL)
    assert scattered and not [shape for shape in scattered if re.fullmatch(r"\d+x512xbf16", shape)]
    assert {array.dtype for array in jax.tree.leaves(state.weights)} == {np.dtype("float32")}


def test_a_run_in_a_bucket_stays_in_its_bucket(monkeypatch, tmp_path):
    def storage(folder, _):
        raise LookupError(str(folder / "checkpoints"))

    monkeypatch.setattr(loop, "Storage", storage)
    monkeypatch.chdir(tmp_path)
    for out, folder in (("gs://bucket/run", "gs://bucket/run"), ("run", tmp_path / "run")):
        with pytest.raises(LookupError) as reached:
            loop.train(read_recipe(TINY), out)
        assert str(reached.value) == f"{folder}/checkpoints"
    with pytest.raises(ValueError, match="no known kind of bucket"):
        loop.train(read_recipe(TINY), "hdfs://cluster/run")
