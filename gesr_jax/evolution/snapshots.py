"""The parts of a search's state as a checkpoint holds them: JSON, with NumPy arrays in it."""

from typing import Any

import numpy as np

from gesr_jax.evolution.leaders import Leader, Leaders
from gesr_jax.evolution.plans import Plan
from gesr_jax.language.tree import from_lists, to_lists
from gesr_jax.problem.knowledge.frames import Frame, Part, Product
from gesr_jax.problem.views import Scaling, Transform, View


def of_frame(frame: Frame) -> dict[str, Any]:
    def plain(group: Product | Part) -> Any:
        return {"formula": to_lists(group.formula)} if isinstance(group, Part) else group

    return {"groups": list(map(plain, frame.groups)), "prefactor": plain(frame.prefactor)}


def to_frame(stored: dict[str, Any]) -> Frame:
    def group(stored_group: Any) -> Product | Part:
        if isinstance(stored_group, dict):
            return Part(from_lists(stored_group["formula"]))
        return Product(tuple(map(tuple, stored_group[0])), stored_group[1])

    return Frame(tuple(map(group, stored["groups"])), group(stored["prefactor"]))


def of_view(view: View) -> dict[str, Any]:
    base, frame = view.base and to_lists(view.base), view.frame and of_frame(view.frame)
    return vars(view) | {"base": base, "frame": frame, "transform": view.transform.name}


def to_view(stored: dict[str, Any]) -> View:
    return View(
        tuple(Scaling(*column) for column in stored["columns"]),
        Scaling(*stored["target"]),
        Transform[stored["transform"]],
        stored["relative"],
        stored["base"] and from_lists(stored["base"]),
        stored["frame"] and to_frame(stored["frame"]),
        stored["line"],
    )


def of_plan(plan: Plan) -> dict[str, Any]:
    return plan._asdict() | {"view": of_view(plan.view), "operators": sorted(plan.operators)}


def to_plan(stored: dict[str, Any]) -> Plan:
    view, operators = to_view(stored["view"]), frozenset(stored["operators"])
    return Plan(view, operators, stored["max_size"], node_price=stored.get("node_price", 0.0))


def of_leaders(leaders: Leaders) -> list[dict[str, Any]]:
    fields = [name for name in Leader._fields if name != "view"]
    return [
        {"view": of_view(view), "rows": rows}
        | {name: np.array([getattr(leader, name) for leader in book.values()]) for name in fields}
        for (view, rows), book in leaders.books.items()
    ]


def to_leaders(books: list[dict[str, Any]]) -> Leaders:
    leaders = Leaders()
    for book in books:
        view = to_view(book["view"])
        parts = (book[name] for name in ("loss", "size", "tokens", "constants", "line"))
        leaders.books[view, book["rows"]] = {
            int(size) - 1: Leader(float(loss), int(size), view, *program)
            for loss, size, *program in zip(*parts, strict=True)
        }
    return leaders


def from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """The islands' state from before there was a scout, which therefore has yet to set out."""
    drawn = state["plans_drawn"]
    return state | {
        "planner": {"drawn": {"plain": drawn}, "turn": drawn, "frame": None},
        "scout": {"steps": 0, "is_back": False, "surrogates": []},
    }
