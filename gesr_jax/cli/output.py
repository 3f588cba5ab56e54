"""Prints a result or a formula, as text or as JSON."""

import json
import math
from typing import Any

FORMULA_FIELDS = (
    *("size", "loss", "r2", "constants", "standard_errors", "snapped", "undetermined"),
    *("reduced_chi_square", "converged", "known_constants", "parts"),
)
RESULT_FIELDS = (
    *("evaluations", "guided_evaluations", "stop_reason", "backend", "devices", "seconds"),
    *("compile_seconds", "warnings"),
)


def best_of(found: Any) -> Any:
    return getattr(found, "best", found)


def member(found: Any, size: int | None) -> Any:
    """The best formula, or the front's one of that size."""
    by_size = {own.size: own for own in getattr(found, "front", [found])}
    if size is not None and size not in by_size:
        raise ValueError(
            f"No formula has size {size}. The sizes are {', '.join(map(str, by_size))}."
        )
    return best_of(found) if size is None else by_size[size]


def show(found: Any, as_json: bool) -> None:
    best, is_search = best_of(found), hasattr(found, "front")
    if not as_json:
        print(f"{found}\n\n" * is_search + f"{best.target} = {best.summary()}", flush=True)
        return
    front = found.front if is_search else [best]
    report = {
        "target": best.target,
        "best": _described(best),
        "front": list(map(_described, front)),
    }
    print_json(report | {name: getattr(found, name) for name in RESULT_FIELDS if is_search})


def print_json(report: dict[str, Any]) -> None:
    print(json.dumps(_finite(report), indent=2), flush=True)


def _described(formula: Any) -> dict[str, Any]:
    fields = {name: getattr(formula, name) for name in FORMULA_FIELDS}
    return {"formula": str(formula), **fields, "rivals": list(map(str, formula.rivals))}


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {name: _finite(own) for name, own in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
