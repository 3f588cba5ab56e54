"""A run's folder: its recipe, checkpoints, metrics and editors. Only process 0 writes files."""

import json
import math
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import traverse_util
from jax.experimental import multihost_utils
from orbax.checkpoint import v1 as ocp

from gesr_jax.editors import symbols
from gesr_jax.editors.weights import FILE_NAME, Editors
from gesr_jax.files import write_whole
from gesr_jax.language import operators as op
from gesr_jax.training.recipe import Recipe, settings_of
from gesr_jax.training.shards import teacher_folder
from gesr_jax.training.step import State

FORMAT, VERSION = "gesr-jax training run", 1


def run_folder(out: str) -> epath.Path:
    """Absolute, as Orbax needs. A bucket's URL is so already, and `resolve` would make it local."""
    try:
        folder = epath.Path(out)
    except KeyError as scheme:
        raise ValueError(f"{out}: {scheme} is no known kind of bucket, as 'gs://' is.") from None
    return folder if folder.is_absolute() else folder.resolve()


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
        self._lines = [line for line in lines if _logged_step(line) <= self.saved_step]

    def close(self) -> None:
        self._checkpoints.close()

    def restored(self, first: State) -> State:
        if not self.saved_step:
            return first
        try:
            stored = self._checkpoints.load(self.saved_step, _named(first))
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(
                f"{self.folder / 'checkpoints' / str(self.saved_step)} cannot be read. If it is "
                "damaged, remove it, and the run carries on from the checkpoint before."
            ) from error
        leaves = [stored[name] for name in _named(first)]
        return jax.tree.unflatten(jax.tree.structure(first), leaves)

    def save(self, step: int, state: State) -> None:
        """In an order that leaves a run to resume, wherever it is killed."""
        for index, stage in enumerate(self.recipe.stages):
            if "guided" in stage.crossover and self.recipe.first_step(index) == step:
                self.write_editors(teacher_folder(self.folder, index), step, state)
        self._checkpoints.save(step, _named(state), force=True)
        self.saved_step = step
        self.write_editors(self.folder, step, state)

    def write_editors(self, folder: epath.Path, step: int, state: State) -> None:
        self._write(folder / FILE_NAME, _editors(self.recipe, step, state.weights).to_bytes())

    def log(self, row: dict[str, Any]) -> None:
        self._lines.append(json.dumps(row))
        # A bucket cannot append.
        self._write(self.folder / "metrics.jsonl", ("\n".join(self._lines) + "\n").encode())

    def _claim(self) -> None:
        """Refuses a folder in which this run would replace what it cannot carry on from."""
        path, settings = self.folder / "run.json", settings_of(self.recipe)
        stored = _read_run(path) if path.exists() else {}
        checkpoints = self.folder / "checkpoints"
        entries = checkpoints.iterdir() if checkpoints.is_dir() else ()
        has_saved = any(entry.name.isdigit() for entry in entries)
        for name in [FILE_NAME] if stored else [FILE_NAME, "metrics.jsonl", "checkpoints"]:
            if (self.folder / name).exists() and not (stored and has_saved):
                raise ValueError(
                    f"{self.folder} holds {name}, but no run to carry on from. Give another --out."
                )
        for key in settings | stored if has_saved else ():
            if stored.get(key) != settings.get(key):
                raise ValueError(
                    f"{self.folder} holds a run with {key} = {stored.get(key)}, but this recipe "
                    f"has {settings.get(key)}. Resume with its own recipe, or give another --out."
                )
        if jax.process_count() > 1:
            multihost_utils.sync_global_devices("the folder is read")
        if not has_saved:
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


def _logged_step(line: str) -> float:
    try:
        return json.loads(line)["step"]
    except (ValueError, KeyError, TypeError):
        return math.inf  # a broken line is no reason to stop a run


def _named(state: State) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _editors(recipe: Recipe, step: int, weights: Any) -> Editors:
    """An operator that training never drew becomes the mean of the others of its arity."""
    flat = traverse_util.flatten_dict(jax.tree.map(np.array, weights["params"]), sep="/")
    # Simplifying a formula brings in powers, whatever it was drawn from.
    seen = {op.POW, op.SQUARE, op.CUBE, op.SQRT, *(op.CORE[name] for name in recipe.data.operators)}
    for operator in set(op.CORE.values()) - seen:
        alike = sorted(symbols.of_operator(o.token) for o in seen if o.arity == operator.arity)
        for table in (array for name, array in flat.items() if "by_symbol" in name):
            table[symbols.of_operator(operator.token)] = table[alike].mean(axis=0)
    started = (stage for i, stage in enumerate(recipe.stages) if recipe.first_step(i) < step)
    return Editors(recipe.model, step, any(stage.crossover for stage in started), flat)
