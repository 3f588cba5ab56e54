"""The parts of a search's state as a checkpoint holds them: JSON, with NumPy arrays in it.

Every stored key is spelt out here, so that renaming a field cannot change a file.
"""

import dataclasses
from typing import Any

import numpy as np

from gesr_jax.evolution.archive import Archive
from gesr_jax.evolution.leaders import Leader, Leaders
from gesr_jax.evolution.plans import Plan
from gesr_jax.language.tree import from_lists, to_lists
from gesr_jax.problem.knowledge.frames import Frame, Part, Product
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.views import Scaling, Transform, View

Stored = dict[str, Any]
_STORED_NAMES = {
    Transform.NONE: "NONE",
    Transform.LOG: "LOG",
    Transform.SQUARE: "SQUARE",
    Transform.INVERSE: "INVERSE",
    Transform.EXP: "EXP",
}


def of_frame(frame: Frame) -> Stored:
    def plain(group: Product | Part) -> Any:
        if isinstance(group, Part):
            return {"formula": to_lists(group.formula)}
        return [group.powers, group.factor]

    return {"groups": list(map(plain, frame.groups)), "prefactor": plain(frame.prefactor)}


def to_frame(stored: Stored) -> Frame:
    def group(entry: Any) -> Product | Part:
        if isinstance(entry, dict):
            return Part(from_lists(entry["formula"]))
        return Product(powers=tuple(map(tuple, entry[0])), factor=entry[1])

    return Frame(tuple(map(group, stored["groups"])), group(stored["prefactor"]))


def of_view(view: View) -> Stored:
    return {
        "columns": [[column.shift, column.unit] for column in view.columns],
        "target": [view.target.shift, view.target.unit],
        "transform": _STORED_NAMES[view.transform],
        "relative": view.relative,
        "base": view.base and to_lists(view.base),
        "frame": view.frame and of_frame(view.frame),
        "line": view.line,
    }


def to_view(stored: Stored) -> View:
    return View(
        columns=tuple(Scaling(shift=shift, unit=unit) for shift, unit in stored["columns"]),
        target=Scaling(shift=stored["target"][0], unit=stored["target"][1]),
        transform={name: kind for kind, name in _STORED_NAMES.items()}[stored["transform"]],
        relative=stored["relative"],
        base=stored["base"] and from_lists(stored["base"]),
        frame=stored["frame"] and to_frame(stored["frame"]),
        line=stored["line"],
    )


def of_plan(plan: Plan) -> Stored:
    return {
        "view": of_view(plan.view),
        "operators": sorted(plan.operators),
        "max_size": plan.max_size,
        "starts_from_guesses": plan.starts_from_guesses,
        "node_price": plan.node_price,
    }


def to_plan(stored: Stored) -> Plan:
    return Plan(
        view=to_view(stored["view"]),
        operators=frozenset(stored["operators"]),
        max_size=stored["max_size"],
        starts_from_guesses=stored["starts_from_guesses"],
        node_price=stored.get("node_price", 0.0),  # version 1 has none
    )


def of_leaders(leaders: Leaders) -> list[Stored]:
    return [
        {
            "view": of_view(view),
            "rows": rows,
            "loss": np.array([leader.loss for leader in book.values()]),
            "size": np.array([leader.size for leader in book.values()]),
            "tokens": np.array([leader.tokens for leader in book.values()]),
            "constants": np.array([leader.constants for leader in book.values()]),
            "line": np.array([leader.line for leader in book.values()]),
        }
        for (view, rows), book in leaders.books.items()
    ]


def to_leaders(books: list[Stored]) -> Leaders:
    leaders = Leaders()
    for stored in books:
        view = to_view(stored["view"])
        parts = (stored[name] for name in ("loss", "size", "tokens", "constants", "line"))
        leaders.books[view, stored["rows"]] = {
            int(size) - 1: Leader(float(loss), int(size), view, *program)
            for loss, size, *program in zip(*parts, strict=True)
        }
    return leaders


def of_archive(archive: Archive) -> Stored:
    return {
        "tokens": archive.tokens,
        "constants": archive.constants,
        "line": archive.line,
        "loss": archive.loss,
    }


def to_archive(stored: Stored) -> Archive:
    return Archive(
        tokens=stored["tokens"],
        constants=stored["constants"],
        line=stored["line"],
        loss=stored["loss"],
    )


def of_sample(sample: Problem) -> Stored:
    return {
        "columns": sample.columns,
        "y": sample.y,
        "weights": sample.weights,
        "sigma": sample.sigma,
        "groups": sample.groups,
    }


def to_sample(stored: Stored, problem: Problem) -> Problem:
    return dataclasses.replace(
        problem,
        columns=stored["columns"],
        y=stored["y"],
        weights=stored["weights"],
        sigma=stored["sigma"],
        groups=stored["groups"],
    )


def from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """The islands' state from before there was a scout, which therefore has yet to set out."""
    drawn = state["plans_drawn"]
    return state | {
        "planner": {"drawn": {"plain": drawn}, "turn": drawn, "frame": None},
        "scout": {"steps": 0, "is_back": False, "surrogates": []},
    }
