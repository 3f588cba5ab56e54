"""Runs that start from trained editors."""

import contextlib
import dataclasses
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from etils import epath

from gesr_jax.editors import load_editors
from gesr_jax.kernels import backends
from gesr_jax.training import shards
from gesr_jax.training.feed import dummy_parts
from gesr_jax.training.recipe import Stage, read_recipe
from gesr_jax.training.step import Trainer
from gesr_jax.training.storage import Storage

TINY = read_recipe(Path(__file__).with_name("tiny.toml"))
STORED = Path(__file__).parents[1] / "samples" / "run-v1"  # of TINY, after 15 steps


def starting_from(folder, **sizes):
    model, stages = dataclasses.replace(TINY.model, **sizes), (Stage(mutation={"tokens": 1}),)
    return dataclasses.replace(TINY, start=str(folder), model=model, stages=stages)


def test_a_run_starts_from_stored_weights_and_counts_their_steps_after_they_are_gone(tmp_path):
    recipe = starting_from(shutil.copytree(STORED, tmp_path / "earlier"), length=16, span=14)
    out = epath.Path(tmp_path / "run")
    first = Trainer(recipe, backends.choose("auto"), "cpu").first_state(dummy_parts(recipe))
    with contextlib.closing(Storage(out, recipe)) as storage:
        state = storage.restored(first)
        storage.save(5, state)
    assert jax.tree.map(np.shape, state) == jax.tree.map(np.shape, first)
    shutil.rmtree(tmp_path / "earlier")
    with contextlib.closing(Storage(out, recipe)) as storage:
        storage.write_editors(out, 7, storage.restored(first))
    editors, name = load_editors(out), "mutation/bert/blocks/Dense_0/kernel"
    assert (editors.steps, editors.has_crossover, editors.architecture) == (22, True, recipe.model)
    np.testing.assert_array_equal(editors.weights[name], load_editors(STORED).weights[name])


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (starting_from(STORED, width=16), "model.width must be 8"),
        (starting_from("shipped"), "model.width must be 64"),
        (starting_from(STORED / "absent"), "start: .* does not exist"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(tmp_path, recipe, message):
    with pytest.raises(ValueError, match=message):
        Storage(epath.Path(tmp_path), recipe)
    assert not [*tmp_path.iterdir()]


def test_a_recipe_of_release_0_3_0_seeds_its_examples_as_it_did():
    assert (
        shards._name(TINY.for_examples(0), shards.Shard("mutation", "damage", 3, 5))
        == "6c16223dd591bd85"
    )
