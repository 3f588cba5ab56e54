"""Results and formulas as versioned JSON. docs/saving.md describes the format."""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from gesr_jax.files import write_local
from gesr_jax.language import operators as op
from gesr_jax.language.own import token_for
from gesr_jax.language.tree import from_lists, to_lists
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.results.extras import Extras
from gesr_jax.results.formula import Formula
from gesr_jax.results.result import Result
from gesr_jax.results.uncertainty import Uncertainty

RESULT, FORMULA = "gesr-jax result", "gesr-jax formula"
VERSIONS = {RESULT: 1, FORMULA: 1}
_TABLE = {"names": "names", "target": "target", "labelled": "_labelled", "numbered": "_numbered"}


class MissingFunctions(Exception):
    """Its arguments are their names."""


def save(saved: Result | Formula, path: str | os.PathLike[str]) -> None:
    tag = RESULT if isinstance(saved, Result) else FORMULA
    write(path, tag, VERSIONS[tag], body_of(saved))


def body_of(saved: Result | Formula) -> dict[str, Any]:
    if isinstance(saved, Result):
        first, body = (
            saved.best,
            {o.name: getattr(saved, o.name) for o in dataclasses.fields(saved)},
        )
        body |= {"best": _formula(saved.best), "front": list(map(_formula, saved.front))}
    else:
        first, body = saved, {"best": _formula(saved)}
    table = {key: getattr(first, name) for key, name in _TABLE.items()}
    formulas = [
        formula
        for member in getattr(saved, "front", [first])
        for formula in (member, *member.rivals)
    ]
    tokens = {node.token for formula in formulas for node in formula._tree.walk()}
    table["operators"] = {
        token.operator.name: int(token) for token in tokens if isinstance(token, op.OwnToken)
    }
    return {"table": table} | body


def write(path: str | os.PathLike[str], tag: str, version: int, body: dict[str, Any]) -> None:
    document = _plain({"format": tag, "version": version} | body)
    text = json.dumps(document | {"checksum": checksum(document)}, indent=1, allow_nan=False)
    write_local(path, text.encode() + b"\n")


def check_functions(bodies: list[dict[str, Any]], functions: Mapping[str, Any]) -> None:
    losses = [body["best"]["extras"]["loss"] for body in bodies]
    needed = {name for body in bodies for name in body["table"]["operators"]}
    if (
        missing := (needed | {loss["name"] for loss in losses if loss["function"]})
        - functions.keys()
    ):
        raise MissingFunctions(*sorted(missing))


def read(document: dict[str, Any], functions: Mapping[str, Any]) -> Any:
    """A `Result` if it is tagged so, or else a `Formula`."""
    check_functions([document], functions)
    table = {name: document["table"][key] for key, name in _TABLE.items()}
    table["names"] = tuple(table["names"])
    with op.using(
        token_for(number, name, functions[name], int(op.ARITY[number]))
        for name, number in document["table"]["operators"].items()
    ):
        best = _read_formula(document["best"], table, functions)
        if document.get("format") != RESULT:
            return best
        front = [_read_formula(stored, table, functions) for stored in document["front"]]
    fields = {field.name: document[field.name] for field in dataclasses.fields(Result)}
    fields["front"] = tuple(best if member == best else member for member in front)
    fields.update(best=best, warnings=tuple(fields["warnings"]))
    return Result(**fields)


def _formula(formula: Formula) -> dict[str, Any]:
    extras = formula._extras
    loss = vars(extras.loss) | {"function": bool(extras.loss.function)}
    return {
        "formula": str(formula),
        "size": formula.size,
        "loss": formula.loss,
        "r2": formula.r2,
        "description_length": formula.description_length,
        "tree": to_lists(formula._tree),
        "uncertainty": vars(formula._uncertainty)
        | {"tree": to_lists(formula._uncertainty.tree)}
        # As pairs, since the order of an object's keys does not survive every tool.
        | {"values": list(formula.constants.items())},
        "rivals": list(map(_formula, formula.rivals)),
        "extras": vars(extras) | {"loss": loss, "known": list(extras.known.items())},
    }


def _read_formula(
    entry: dict[str, Any], table: dict[str, Any], functions: Mapping[str, Any]
) -> Formula:
    stored, loss = entry["extras"], entry["extras"]["loss"]
    extras = Extras(
        Loss(**loss | {"function": functions[loss["name"]] if loss["function"] else None}),
        dict(stored["known"]),
        tuple(stored["varying"]),
        tuple(stored["groups"]),
        stored["group_column"],
        stored["parts"],
    )
    spread, width = entry["uncertainty"], len(table["names"])
    count, tree = len(spread["values"]), from_lists(spread["tree"], width + len(extras.groups))

    def matrix(name: str, rows: int) -> np.ndarray:
        return np.array(spread[name], float).reshape(rows, -1 if rows else 0)

    uncertainty = Uncertainty(
        tree,
        matrix("owners", len(tree.free_values())),
        {name: float(value) for name, value in spread["values"]},
        {name: float(value) for name, value in spread["snapped"].items()},
        matrix("factor", count),
        matrix("blind", count),
        np.array(spread["undetermined"], bool),
        int(spread["spare_rows"]),
        _number(spread["reduced_chi_square"]),
        float(spread["noise"]),
        _number(spread["noise_floor"]),
        bool(spread["converged"]),
    )
    return Formula(
        _tree=from_lists(entry["tree"], width + len(extras.known) + len(extras.varying)),
        loss=float(entry["loss"]),
        r2=float(entry["r2"]),
        _uncertainty=uncertainty,
        description_length=_number(entry["description_length"]),
        rivals=tuple(_read_formula(rival, table, functions) for rival in entry["rivals"]),
        _extras=extras,
        **table,
    )


def _number(value: Any) -> float | None:
    return None if value is None else float(value)


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN, so they are written as text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def checksum(document: dict[str, Any]) -> str:
    """Of the values alone, so that reformatting the file does not change it."""
    alike = json.loads(json.dumps(document), parse_int=float, parse_float=lambda s: float(s) + 0)
    return hashlib.sha256(json.dumps(alike, sort_keys=True).encode()).hexdigest()
