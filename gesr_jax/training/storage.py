"""A run's folder: its recipe, checkpoints, metrics and editors. Only process 0 writes files."""

import json
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from flax import traverse_util
from jax.experimental import multihost_utils
from orbax.checkpoint import v1 as ocp

from gesr_jax.editors import symbols
from gesr_jax.editors.extension import with_all_operators
from gesr_jax.editors.weights import FILE_NAME, Editors
from gesr_jax.files import write_whole
from gesr_jax.language import operators as op
from gesr_jax.training.recipe import Recipe, settings_of
from gesr_jax.training.shards import teacher_folder
from gesr_jax.training.start import starting_editors
from gesr_jax.training.step import State

FORMAT, VERSION = "gesr-jax training run", 2


def run_folder(out: str) -> epath.Path:
    """Absolute, as Orbax needs. A bucket's URL is so already, and `resolve` would make it local."""
    try:
        folder = epath.Path(out)
    except KeyError as scheme:
        raise ValueError(f"{out}: {scheme} is no known kind of bucket, as 'gs://' is.") from None
    return folder if folder.is_absolute() else folder.resolve()


class EarlierTraining(NamedTuple):
    """Of the editors that the run started from. The run keeps it, since they may be replaced."""

    steps: int = 0
    has_crossover: bool = False


class Storage:
    def __init__(self, folder: epath.Path, recipe: Recipe) -> None:
        self.folder, self.recipe = folder, recipe
        self._start: Editors | None = None
        self._earlier = EarlierTraining()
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
        """The last checkpoint, or else `first` with the weights that the recipe starts from."""
        if self._start:
            weights = traverse_util.unflatten_dict(dict(self._start.weights), sep="/")
            return first._replace(weights={"params": weights})
        if not self.saved_step:
            return first
        try:
            stored = with_all_operators(self._checkpoints.load(self.saved_step))
            leaves = [stored[name] for name in _named(first)]
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(
                f"{self.folder / 'checkpoints' / str(self.saved_step)} cannot be read. If it is "
                "damaged, remove it, and the run carries on from the checkpoint before."
            ) from error
        return jax.tree.unflatten(jax.tree.structure(first), leaves)

    def save(self, step: int, state: State) -> None:
        """In an order that leaves a run to resume, wherever it is killed."""
        for index, stage in enumerate(self.recipe.stages):
            if "guided" in stage.crossover and self.recipe.first_step(index) == step:
                self.write_editors(teacher_folder(self.folder, index), step, state)
        self._write_run()  # a run of format 1 is about to hold a checkpoint of this one
        self._checkpoints.save(step, _named(state), force=True)
        self.saved_step = step
        self.write_editors(self.folder, step, state)

    def write_editors(self, folder: epath.Path, step: int, state: State) -> None:
        editors = _editors(self.recipe, self._earlier, step, state.weights)
        self._write(folder / FILE_NAME, editors.to_bytes())

    def log(self, row: dict[str, Any]) -> None:
        self._lines.append(json.dumps(row))
        # A bucket cannot append.
        self._write(self.folder / "metrics.jsonl", ("\n".join(self._lines) + "\n").encode())

    def _claim(self) -> None:
        """Refuses a folder in which this run would replace what it cannot carry on from."""
        path, settings = self.folder / "run.json", settings_of(self.recipe)
        stored, earlier = _read_run(path) if path.exists() else ({}, EarlierTraining())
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
        if has_saved:
            self._earlier = earlier
        elif self.recipe.start:
            self._start = starting_editors(self.recipe)
            self._earlier = EarlierTraining(self._start.steps, self._start.has_crossover)
        if jax.process_count() > 1:
            multihost_utils.sync_global_devices("the folder is read")
        if not has_saved:
            self._write_run()

    def _write_run(self) -> None:
        run = {"format": FORMAT, "version": VERSION, "settings": settings_of(self.recipe)}
        run["earlier"] = self._earlier._asdict()
        self._write(self.folder / "run.json", json.dumps(run, indent=1).encode())

    def _write(self, path: epath.Path, content: bytes) -> None:
        if jax.process_index() == 0:
            write_whole(path, content)


def _read_run(path: epath.Path) -> tuple[dict[str, Any], EarlierTraining]:
    try:
        run = json.loads(path.read_text())
        if run["format"] == FORMAT and run["version"] in (1, VERSION):
            return run["settings"], EarlierTraining(**run.get("earlier", {}))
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


def _editors(recipe: Recipe, earlier: EarlierTraining, step: int, weights: Any) -> Editors:
    """An operator that training never drew becomes the mean of the others of its arity."""
    flat = traverse_util.flatten_dict(jax.tree.map(np.array, weights["params"]), sep="/")
    # Simplifying a formula brings in powers, whatever it was drawn from.
    powers = (op.POW, op.SQUARE, op.CUBE, op.SQRT)
    drawn = {*powers, *(op.BY_NAME[name] for name in recipe.data.operators)}
    seen = {symbols.of_operator(operator.token) for operator in drawn}
    for symbol in set(range(symbols.FIRST_OPERATOR, symbols.FIRST_COLUMN)) - seen:
        alike = sorted(other for other in seen if symbols.ARITY[other] == symbols.ARITY[symbol])
        for table in (array for name, array in flat.items() if "by_symbol" in name):
            table[symbol] = table[alike].mean(axis=0)
    started = (stage for i, stage in enumerate(recipe.stages) if recipe.first_step(i) < step)
    has_crossover = earlier.has_crossover or any(stage.crossover for stage in started)
    return Editors(recipe.model, earlier.steps + step, has_crossover, flat)
