"""The parts of a search's state as a checkpoint holds them: JSON, with NumPy arrays in it."""

from typing import Any

import numpy as np

from gesr_jax.evolution.leaders import Leader, Leaders
from gesr_jax.evolution.plans import Plan
from gesr_jax.language.tree import from_lists, to_lists
from gesr_jax.problem.knowledge.frames import Frame, Product
from gesr_jax.problem.views import Scaling, Transform, View


def of_view(view: View) -> dict[str, Any]:
    parts = {"base": view.base and to_lists(view.base), "frame": view.frame and vars(view.frame)}
    return vars(view) | parts | {"transform": view.transform.name}


def to_view(own: dict[str, Any]) -> View:
    def product(powers: list[Any], factor: float) -> Product:
        return Product(tuple(map(tuple, powers)), factor)

    frame = own["frame"]
    return View(
        tuple(Scaling(*column) for column in own["columns"]),
        Scaling(*own["target"]),
        Transform[own["transform"]],
        own["relative"],
        own["base"] and from_lists(own["base"]),
        frame and Frame(tuple(product(*g) for g in frame["groups"]), product(*frame["prefactor"])),
        own["line"],
    )


def of_plan(plan: Plan) -> dict[str, Any]:
    return plan._asdict() | {"view": of_view(plan.view), "operators": sorted(plan.operators)}


def to_plan(own: dict[str, Any]) -> Plan:
    return Plan(to_view(own["view"]), frozenset(own["operators"]), own["max_size"])


def of_leaders(leaders: Leaders) -> list[dict[str, Any]]:
    fields = [name for name in Leader._fields if name != "view"]
    return [
        {"view": of_view(view), "rows": rows}
        | {name: np.array([getattr(own, name) for own in book.values()]) for name in fields}
        for (view, rows), book in leaders.books.items()
    ]


def to_leaders(books: list[dict[str, Any]]) -> Leaders:
    leaders = Leaders()
    for own in books:
        view = to_view(own["view"])
        parts = (own[name] for name in ("loss", "size", "tokens", "constants", "line"))
        leaders.books[view, own["rows"]] = {
            int(size) - 1: Leader(float(loss), int(size), view, *program)
            for loss, size, *program in zip(*parts, strict=True)
        }
    return leaders
