"""A shard is a fixed number of groups from one source. Its name alone decides what it holds."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import itertools
import random
import zipfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from etils import epath

from gesr_jax.editors.tables import EditorTable
from gesr_jax.editors.weights import load_editors
from gesr_jax.files import write_whole
from gesr_jax.language.population import stacked
from gesr_jax.training import skeletons
from gesr_jax.training.examples import Crossover, Group, Mutation
from gesr_jax.training.recipe import Recipe
from gesr_jax.training.sources import damage, guided, masking, misses, relaxed, searches
from gesr_jax.training.tasks import Tasks

VERSION = 2  # part of each cached file's name: count up when a source or the symbols change
SEEDING = 1  # part of each seed: with another, a stored run would resume on other examples
HELD_OUT = -1

SOURCES: dict[tuple[str, str], Callable[..., Iterator[Group]]] = {
    ("mutation", "tokens"): masking.tokens,
    ("mutation", "subtrees"): masking.subtrees,
    ("mutation", "damage"): damage.damage,
    ("mutation", "searches"): searches.mutations,
    ("mutation", "relaxed"): relaxed.relaxed,
    ("mutation", "misses"): misses.misses,
    ("crossover", "searches"): searches.crossovers,
    ("crossover", "guided"): guided.guided,
}


class Shard(NamedTuple):
    model: str  # "mutation" or "crossover"
    source: str
    number: int  # or HELD_OUT
    groups: int


class Folders(NamedTuple):
    teacher: str  # the editors as they were when the stage began
    cache: str | None


def teacher_folder(run: epath.Path, stage: int) -> epath.Path:
    return run / f"before-stage-{stage}"


def load_shard(recipe: Recipe, shard: Shard, folders: Folders) -> Group:
    name, source = _name(recipe, shard), SOURCES[shard.model, shard.source]
    left_out = _digest(skeletons.listing().encode())
    file_name = f"{shard.model}-{shard.source}-{name}-{left_out}-v{VERSION}"
    if shard.source == "guided":
        teacher = load_editors(folders.teacher)
        source = functools.partial(source, teacher)
        file_name += "-" + _digest(b"".join(array.tobytes() for array in teacher.weights.values()))
    path = epath.Path(folders.cache) / f"{file_name}.npz" if folders.cache else None
    if path and path.exists():
        kind = Mutation if shard.model == "mutation" else Crossover
        with contextlib.suppress(zipfile.BadZipFile, EOFError, ValueError):  # then it is made again
            arrays = list(np.load(io.BytesIO(path.read_bytes())).values())
            count = len(EditorTable._fields)
            return Group(EditorTable(*arrays[:count]), kind(*arrays[count:]))

    tasks = Tasks(random.Random(name), recipe.data, recipe.model)
    groups = list(itertools.islice(source(tasks), shard.groups))
    tasks.rng.shuffle(groups)
    made = stacked(groups)
    if path:
        np.savez(buffer := io.BytesIO(), *jax.tree.leaves(made))
        write_whole(path, buffer.getvalue())
    return made


def _name(recipe: Recipe, shard: Shard) -> str:
    """A hash of all that the examples depend on, which is also their seed."""
    model, data = recipe.model, dataclasses.asdict(recipe.data)
    if not (data["nested"] or data["corpus"]):
        del data["nested"], data["corpus"]  # as in release 0.3.0, whose runs must resume
    facts = (SEEDING, recipe.seed, model.rows, model.length, model.span, (*data.values(),), shard)
    return _digest(repr(facts).encode())


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()
