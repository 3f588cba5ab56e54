"""A run's folder: its recipe, checkpoints, metrics and editors. Only process 0 writes files."""

import json
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import traverse_util
from jax.experimental import multihost_utils
from orbax.checkpoint import v1 as ocp

from gesr_jax.editors import symbols
from gesr_jax.editors.weights import FILE_NAME, Editors
from gesr_jax.language import operators as op
from gesr_jax.training.files import write_whole
from gesr_jax.training.recipe import Recipe, settings_of
from gesr_jax.training.shards import teacher_folder
from gesr_jax.training.step import State

FORMAT, VERSION = "gesr-jax training run", 1


class Storage:
    def __init__(self, folder: epath.Path, recipe: Recipe) -> None:
        self.folder, self.recipe = folder, recipe
        self._claim()
        policy = ocp.training.preservation_policies.LatestN(recipe.run.keep_checkpoints)
        self._checkpoints = ocp.training.Checkpointer(
            folder / "checkpoints", preservation_policy=policy, cleanup_tmp_directories=True
        )
        latest = self._checkpoints.latest
        self.saved_step: int = latest.step if latest else 0
        metrics = folder / "metrics.jsonl"
        lines = metrics.read_text().splitlines() if metrics.exists() else []
        # What came after the checkpoint will be trained, and logged, again.
        self._lines = [line for line in lines if json.loads(line)["step"] <= self.saved_step]

    def close(self) -> None:
        self._checkpoints.close()

    def restored(self, first: State) -> State:
        if not self.saved_step:
            return first
        stored = self._checkpoints.load(self.saved_step, _named(first))
        return jax.tree.unflatten(
            jax.tree.structure(first), [stored[name] for name in _named(first)]
        )

    def save(self, step: int, state: State) -> None:
        """The editors go first, so that no checkpoint is without those that a stage needs."""
        content = _editors(self.recipe, step, state.weights).to_bytes()
        self._write(self.folder / FILE_NAME, content)
        for index, stage in enumerate(self.recipe.stages):
            if "guided" in stage.crossover and self.recipe.first_step(index) == step:
                self._write(teacher_folder(self.folder, index) / FILE_NAME, content)
        self._checkpoints.save(step, _named(state), force=True)
        self.saved_step = step

    def log(self, row: dict[str, Any]) -> None:
        self._lines.append(json.dumps(row))
        # A bucket cannot append.
        self._write(
            self.folder / "metrics.jsonl", "".join(f"{line}\n" for line in self._lines).encode()
        )

    def _claim(self) -> None:
        """Refuses a folder that holds another recipe's run."""
        path, settings = self.folder / "run.json", settings_of(self.recipe)
        stored = _read_run(path) if path.exists() else None
        if stored is None and (self.folder / FILE_NAME).exists():
            raise ValueError(
                f"{self.folder} holds editors that this run would replace. Give another --out."
            )
        for key in {**settings, **stored} if stored else ():
            if (old := stored and stored.get(key)) != settings.get(key):
                raise ValueError(
                    f"{self.folder} holds a run with {key} = {old}, but this recipe has "
                    f"{settings.get(key)}. Resume it with its own recipe, or give another --out."
                )
        if jax.process_count() > 1:
            multihost_utils.sync_global_devices("the folder is read")
        if stored is None:
            run = {"format": FORMAT, "version": VERSION, "settings": settings}
            self._write(path, json.dumps(run, indent=1).encode())

    def _write(self, path: epath.Path, content: bytes) -> None:
        if jax.process_index() == 0:
            write_whole(path, content)


def _read_run(path: epath.Path) -> dict[str, Any]:
    try:
        run = json.loads(path.read_text())
        if (run["format"], run["version"]) == (FORMAT, VERSION):
            return run["settings"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or belongs to no training run.") from error
    raise ValueError(
        f"{path} is {run['format']!r}, version {run['version']}, but this release reads "
        f"{FORMAT!r} up to version {VERSION}. Upgrade gesr-jax."
    )


def _named(state: State) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _editors(recipe: Recipe, step: int, weights: Any) -> Editors:
    """An operator that training never drew becomes the mean of the others of its arity."""
    flat = {
        name: np.array(own)
        for name, own in traverse_util.flatten_dict(weights["params"], sep="/").items()
    }
    # Spelling a formula brings in powers, whatever it was drawn from.
    seen = {op.BY_NAME[name] for name in recipe.data.operators} | {
        op.POW,
        op.SQUARE,
        op.CUBE,
        op.SQRT,
    }
    for operator in set(op.OPERATORS) - seen:
        alike = sorted(
            symbols.of_operator(own.token) for own in seen if own.arity == operator.arity
        )
        for table in (own for name, own in flat.items() if "by_symbol" in name):
            table[symbols.of_operator(operator.token)] = table[alike].mean(axis=0)
    started = (own for index, own in enumerate(recipe.stages) if recipe.first_step(index) < step)
    return Editors(recipe.model, step, any(stage.crossover for stage in started), flat)
