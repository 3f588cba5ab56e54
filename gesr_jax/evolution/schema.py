"""The parts of a search's state as a checkpoint holds them: JSON, with NumPy arrays in it.

Every stored key is spelt out here, so that renaming a field cannot change a file.
"""

import dataclasses
from typing import Any

import numpy as np

from gesr_jax.evolution.archive import Archive
from gesr_jax.evolution.generation import EDITORS, INSERTION
from gesr_jax.evolution.guides import Pace
from gesr_jax.evolution.hall_of_fame import Elite, HallOfFame
from gesr_jax.evolution.island_configs import IslandConfig
from gesr_jax.language.tree import from_lists, to_lists
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Context, Expression, Product
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import DataTransform, Scaling, TargetTransform

Stored = dict[str, Any]
_TRANSFORMS = {name: TargetTransform[name] for name in ("NONE", "LOG", "SQUARE", "INVERSE", "EXP")}
# Stored key -> attribute.
_ARCHIVE = {"tokens": "tokens", "constants": "constants", "line": "linear_scaling", "loss": "loss"}
_ELITE = {"loss": "loss", "size": "size"} | _ARCHIVE  # in the order of `Elite`'s fields
_SAMPLE = {key: key for key in ("columns", "y", "weights", "sigma", "groups")}
_GUIDE_NAMES = {EDITORS: "editors", INSERTION: "insertion"}


def of_substitution(substitution: ChangeOfVariables) -> Stored:
    def plain(group: Product | Expression) -> Any:
        if isinstance(group, Expression):
            return {"formula": to_lists(group.formula)}
        return [group.powers, group.factor]

    groups = list(map(plain, substitution.groups))
    stored = {"groups": groups, "prefactor": plain(substitution.prefactor)}
    if context := substitution.context:
        trees = {"formula": to_lists(context.formula), "estimate": to_lists(context.estimate)}
        stored["context"] = trees | {"hole": context.hole}
    return stored


def to_substitution(stored: Stored) -> ChangeOfVariables:
    def group(entry: Any) -> Product | Expression:
        if isinstance(entry, dict):
            return Expression(from_lists(entry["formula"]))
        return Product(powers=tuple(map(tuple, entry[0])), factor=entry[1])

    if context := stored.get("context"):
        formula, estimate = from_lists(context["formula"]), from_lists(context["estimate"])
        context = Context(formula, context["hole"], estimate)
    groups = tuple(map(group, stored["groups"]))
    return ChangeOfVariables(groups, group(stored["prefactor"]), context)


def of_transform(transform: DataTransform) -> Stored:
    return {
        "columns": [[column.shift, column.unit] for column in transform.columns],
        "target": [transform.target.shift, transform.target.unit],
        "transform": {kind: name for name, kind in _TRANSFORMS.items()}[transform.target_transform],
        "relative": transform.relative,
        "base": transform.base and to_lists(transform.base),
        "frame": transform.substitution and of_substitution(transform.substitution),
        "line": transform.linear_scaling,
        "relaxed": transform.relaxed,
    }


def to_transform(stored: Stored) -> DataTransform:
    return DataTransform(
        columns=tuple(Scaling(shift=shift, unit=unit) for shift, unit in stored["columns"]),
        target=Scaling(shift=stored["target"][0], unit=stored["target"][1]),
        target_transform=_TRANSFORMS[stored["transform"]],
        relative=stored["relative"],
        base=stored["base"] and from_lists(stored["base"]),
        substitution=stored["frame"] and to_substitution(stored["frame"]),
        linear_scaling=stored["line"],
        relaxed=stored.get("relaxed", False),  # versions 1 and 2 have none
    )


def of_island_config(config: IslandConfig) -> Stored:
    return {
        "view": of_transform(config.transform),
        "operators": sorted(config.operators),
        "max_size": config.max_size,
        "starts_from_guesses": config.starts_from_guesses,
        "node_price": config.node_price,
    }


def to_island_config(stored: Stored) -> IslandConfig:
    return IslandConfig(
        transform=to_transform(stored["view"]),
        operators=frozenset(stored["operators"]),
        max_size=stored["max_size"],
        starts_from_guesses=stored["starts_from_guesses"],
        node_price=stored.get("node_price", 0.0),  # version 1 has none
    )


def of_hall_of_fame(hall_of_fame: HallOfFame) -> list[Stored]:
    by_transform = []
    for (transform, rows), by_size in hall_of_fame.by_transform.items():
        stored: Stored = {"view": of_transform(transform), "rows": rows}
        for key, name in _ELITE.items():
            stored[key] = np.array([getattr(elite, name) for elite in by_size.values()])
        by_transform.append(stored)
    return by_transform


def to_hall_of_fame(by_transform: list[Stored]) -> HallOfFame:
    hall_of_fame = HallOfFame()
    for stored in by_transform:
        transform = to_transform(stored["view"])
        by_size = hall_of_fame.by_transform.setdefault((transform, stored["rows"]), {})
        for loss, size, *program in zip(*(stored[key] for key in _ELITE), strict=True):
            by_size[int(size)] = Elite(float(loss), int(size), transform, *program)
    return hall_of_fame


def of_archive(archive: Archive) -> Stored:
    return {key: getattr(archive, name) for key, name in _ARCHIVE.items()}


def to_archive(stored: Stored) -> Archive:
    return Archive(**{name: stored[key] for key, name in _ARCHIVE.items()})


def of_sample(sample: Problem) -> Stored:
    return {key: getattr(sample, name) for key, name in _SAMPLE.items()}


def to_sample(stored: Stored, problem: Problem) -> Problem:
    return dataclasses.replace(
        problem, x_sigma=None, **{name: stored[key] for key, name in _SAMPLE.items()}
    )


def of_paces(paces: dict[int, Pace]) -> dict[str, Any]:
    return {
        _GUIDE_NAMES[author]: {"period": pace.period, "waited": pace.waited}
        for author, pace in paces.items()
    }


def to_paces(stored: dict[str, Any]) -> dict[int, Pace]:
    return {
        author: Pace(stored[name]["period"], stored[name]["waited"])
        for author, name in _GUIDE_NAMES.items()
        if name in stored
    }
