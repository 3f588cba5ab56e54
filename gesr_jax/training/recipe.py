"""A training recipe: a TOML file, checked key by key."""

import dataclasses
import re
import tomllib
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gesr_jax.editors.architecture import Architecture, setting
from gesr_jax.language import operators as op
from gesr_jax.problem.options import DEFAULT_OPERATORS, suggestion

GROUP = 8  # examples that share one table, and so one pass of the data encoder
EDITORS = ("mutation", "crossover")
MUTATION_SOURCES = ("tokens", "subtrees", "damage", "searches", "relaxed", "misses")
CROSSOVER_SOURCES = ("searches", "guided")
# Release 0.3.0 lacked these keys. While unset they are left out of a run's settings and of the
# seeds of its examples, so that its runs resume.
_LATER_KEYS = re.compile(r"start|data\.nested|data\.corpus|stages\[\d+\]\.(length|echoes)")


@dataclasses.dataclass(frozen=True)
class DataSettings:
    operators: tuple[str, ...] = DEFAULT_OPERATORS
    natural: float = setting(0.9, 0, 1)  # the share of formulas that are shaped like laws
    noisy: float = setting(0.25, 0, 1)  # the share of tables with noise
    idle: float = setting(0.15, 0, 1)  # the share with columns that the formula lacks
    mask_rate: float = setting(0.15, 0.01, 1)
    shard_steps: int = setting(128)  # a shard feeds one place in the batch for this many steps
    nested: float = setting(0.0, 0, 1)  # the share of the laws that are nested sums
    corpus: float = setting(0.0, 0, 1)  # the share that are forms of the prior's corpus


@dataclasses.dataclass(frozen=True)
class OptimiserSettings:
    learning_rate: float = setting(1e-3, 1e-9, 1)
    warmup_steps: int = setting(100, 0)
    decay_steps: int = setting(0, 0)  # the last steps, over which the rate falls to 0
    weight_decay: float = setting(0.01, 0, 1)
    clip_norm: float = setting(1.0, 1e-9)


@dataclasses.dataclass(frozen=True)
class Stage:
    """A period of training with fixed shares of the sources."""

    steps: int = setting(100)
    epochs: int = setting(1)
    mutation: Mapping[str, float] = dataclasses.field(default_factory=dict)
    crossover: Mapping[str, float] = dataclasses.field(default_factory=dict)
    length: int = setting(0, 8, 64)  # nodes in its longest formula; if unset, the model's
    echoes: int = setting(0, 0)  # further passes over a shard, while the next one is made

    @property
    def editors(self) -> tuple[str, ...]:
        return tuple(editor for editor in EDITORS if getattr(self, editor))


@dataclasses.dataclass(frozen=True)
class BatchSettings:
    """Examples a step, over all devices."""

    mutation: int = setting(128, GROUP)
    crossover: int = setting(32, GROUP)
    validation: int = setting(1024, GROUP)  # examples of each source that are held out


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """What does not change the weights, and so may differ when a run resumes."""

    log_every: int = setting(100)
    validate_every: int = setting(1000)
    checkpoint_every: int = setting(1000)
    keep_checkpoints: int = setting(3)
    workers: int = setting(1, 0)  # processes that make shards; with 0, one thread does
    kept_shards: int = setting(0, 0)  # in memory, so that a later epoch need not prepare them again


@dataclasses.dataclass(frozen=True)
class Recipe:
    seed: int = setting(0, 0, 2**31 - 1)
    model: Architecture = dataclasses.field(default_factory=Architecture)
    data: DataSettings = DataSettings()
    batch: BatchSettings = BatchSettings()
    optimiser: OptimiserSettings = OptimiserSettings()
    run: RunSettings = RunSettings()
    stages: tuple[Stage, ...] = ()
    start: str = ""  # "shipped" or a folder of editors; if unset, the first weights are random

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    def first_step(self, stage: int) -> int:
        return sum(earlier.steps for earlier in self.stages[:stage])

    def for_examples(self, stage: int) -> "Recipe":
        """With the model cut to the stage's length, since a step's cost grows with its padding."""
        length = self.stages[stage].length or self.model.length
        return dataclasses.replace(self, model=dataclasses.replace(self.model, length=length))


def read_recipe(path: Path) -> Recipe:
    try:
        recipe = _section(Recipe, tomllib.loads(path.read_text(encoding="utf-8-sig")), "")
        _check_together(recipe)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return recipe


def settings_of(recipe: Recipe) -> dict[str, Any]:
    """Every setting that the weights depend on, by its dotted key."""

    def flat(value: Any, key: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict):
            for name, entry in value.items():
                yield from flat(entry, f"{key}.{name}".lstrip("."))
        elif key == "stages":
            for index, stage in enumerate(value):
                yield from flat(stage, f"stages[{index}]")
        elif not key.startswith("run.") and (value or not _LATER_KEYS.fullmatch(key)):
            yield key, list(value) if isinstance(value, tuple) else value

    return dict(flat(dataclasses.asdict(recipe), ""))


def _section(kind: Any, table: Any, prefix: str) -> Any:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    _check_keys(table, list(fields), prefix)
    return kind(**{key: _value(fields[key], entry, prefix + key) for key, entry in table.items()})


def _check_keys(table: Any, known: list[str], prefix: str) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{prefix[:-1]} must be a table of keys, got {table!r}.")
    for key in table:
        if key not in known:
            hint = suggestion(key, known) or f" The known ones are: {', '.join(known)}."
            raise ValueError(f"{prefix}{key} is not a key of a recipe.{hint}")


def _value(field: dataclasses.Field[Any], value: Any, key: str) -> Any:
    if dataclasses.is_dataclass(field.type):
        return _section(field.type, value, f"{key}.")
    if field.type in (int, float):
        return _number(field.type, value, key, **field.metadata)
    if field.type is str:
        if not isinstance(value, str):
            raise ValueError(f"{key} must be text in quotes, got {value!r}.")
        return value
    if typing.get_origin(field.type) is Mapping:
        sources = MUTATION_SOURCES if field.name == "mutation" else CROSSOVER_SOURCES
        _check_keys(value, list(sources), f"{key}.")
        shares = {name: _number(float, value[name], f"{key}.{name}", 0, 1e9) for name in value}
        return {name: shares[name] for name in sources if shares.get(name)}
    if not isinstance(value, list):
        raise ValueError(f"{key} must be a list, got {value!r}.")
    if field.name == "stages":
        return tuple(_section(Stage, entry, f"{key}[{i}].") for i, entry in enumerate(value))
    for name in value:
        if not isinstance(name, str) or name not in op.BY_NAME:
            hint = suggestion(str(name), op.BY_NAME)
            raise ValueError(f"{key} holds the unknown {name!r}.{hint}")
    return tuple(value)


def _number(kind: Any, value: Any, key: str, least: float, most: float) -> Any:
    if type(value) not in (int, kind) or not least <= value <= most or value == float("inf"):
        what = "a whole number" if kind is int else "a number"
        allowed = f"of at least {least}" if most == float("inf") else f"from {least} to {most}"
        raise ValueError(f"{key} must be {what} {allowed}, got {value!r}.")
    return kind(value)


def _check_together(recipe: Recipe) -> None:
    if not recipe.stages:
        raise ValueError("stages is missing: give at least one [[stages]] table.")
    for index, stage in enumerate(recipe.stages):
        if not stage.mutation:
            raise ValueError(f"stages[{index}].mutation must give some source a share.")
        if stage.length > recipe.model.length:
            raise ValueError(f"stages[{index}].length must not be above model.length.")
        if "guided" in stage.crossover and stage.length not in (0, recipe.model.length):
            raise ValueError(f"stages[{index}].crossover.guided needs the model's own length.")
    if recipe.data.nested + recipe.data.corpus > 1 + 1e-9:
        raise ValueError("data.nested and data.corpus must not add up to more than 1.")
    if "guided" in recipe.stages[0].crossover:
        raise ValueError(
            "stages[0].crossover.guided needs a trained mutation model, so a stage before it."
        )
    if recipe.model.width % recipe.model.heads:
        raise ValueError("model.width must be a multiple of model.heads.")
    for key, size in dataclasses.asdict(recipe.batch).items():
        if size % GROUP:
            raise ValueError(f"batch.{key} must be a multiple of {GROUP}, got {size}.")
    if not {"+", "-", "*", "/"} <= set(recipe.data.operators):
        raise ValueError("data.operators must hold at least + - * and /.")
    if recipe.optimiser.warmup_steps + recipe.optimiser.decay_steps > recipe.steps:
        raise ValueError(
            "optimiser.warmup_steps and optimiser.decay_steps add up to more than the "
            f"{recipe.steps} steps of the stages."
        )
