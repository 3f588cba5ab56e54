"""Results and formulas as versioned JSON. docs/saving.md describes the format.

Every stored key is spelt out here, so that renaming a field cannot change a file.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from gesr_jax.files import write_local
from gesr_jax.language import operators as op
from gesr_jax.language.custom import token_for
from gesr_jax.language.tree import from_lists, to_lists
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.noise import NoiseModel
from gesr_jax.results.extras import Extras
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.outcome import SearchOutcome
from gesr_jax.results.uncertainty import Uncertainty

RESULT, FORMULA = "gesr-jax result", "gesr-jax formula"
VERSIONS = {RESULT: 2, FORMULA: 2}
# A result's plain fields. They are public, so their names never change.
_RESULT_KEYS = (
    *("evaluations", "stop_reason", "backend", "seconds", "compile_seconds", "guided_evaluations"),
    *("devices", "data_hash", "warnings", "options", "versions", "origin", "skipped"),
    "complete_size",
)


class MissingFunctions(Exception):
    """Its arguments are their names."""


def save(saved: SearchOutcome | FittedFormula, path: str | os.PathLike[str]) -> None:
    tag = RESULT if isinstance(saved, SearchOutcome) else FORMULA
    write(path, tag, VERSIONS[tag], body_of(saved))


def body_of(saved: SearchOutcome | FittedFormula) -> dict[str, Any]:
    if isinstance(saved, FittedFormula):
        return {"table": _table([saved]), "best": _formula(saved)}
    return {
        "table": _table([saved.best, *saved.front, *saved.candidates]),
        "best": _formula(saved.best),
        "front": list(map(_formula, saved.front)),
        "candidates": list(map(_formula, saved.candidates)),
    } | {key: getattr(saved, key) for key in _RESULT_KEYS}


def _table(formulas: list[FittedFormula]) -> dict[str, Any]:
    first, trees = formulas[0], [f.tree for member in formulas for f in (member, *member.rivals)]
    tokens = {node.token for tree in trees for node in tree.walk()}
    optional = {"dates": list(first.dates.items()), "units": list(first.units.items())}
    return {
        "names": first.names,
        "target": first.target,
        "labelled": first.labelled,
        "numbered": first.numbered,
        "categories": list(first.categories.items()),
        "outcome": first.outcome,
        "operators": {t.operator.name: int(t) for t in tokens if isinstance(t, op.CustomToken)},
    } | {key: pairs for key, pairs in optional.items() if pairs}


def write(path: str | os.PathLike[str], tag: str, version: int, body: dict[str, Any]) -> None:
    document = _plain({"format": tag, "version": version} | body)
    text = json.dumps(document | {"checksum": checksum(document)}, indent=1, allow_nan=False)
    write_local(path, text.encode() + b"\n")


def check_functions(bodies: list[dict[str, Any]], functions: Mapping[str, Any]) -> None:
    losses = [body["best"]["extras"]["loss"] for body in bodies]
    needed = {name for body in bodies for name in body["table"]["operators"]}
    needed |= {loss["name"] for loss in losses if loss["function"]}
    if missing := needed - functions.keys():
        raise MissingFunctions(*sorted(missing))


def read(
    document: dict[str, Any],
    functions: Mapping[str, Any],
    formula_type: type[FittedFormula],
    result_type: type[SearchOutcome] = SearchOutcome,
) -> Any:
    """A result if it is tagged so, or else a formula."""
    check_functions([document], functions)
    table = document["table"]
    with op.using(
        token_for(number, name, functions[name], int(op.ARITY[number]))
        for name, number in table["operators"].items()
    ):
        best = _read_formula(formula_type, document["best"], table, functions)
        if document.get("format") != RESULT:
            return best
        if document["version"] == 1:
            ranked = [document["best"], *document["best"]["rivals"]]
            document = document | {"skipped": {}, "candidates": ranked, "complete_size": 0}
        front, candidates = (
            [_read_formula(formula_type, stored, table, functions) for stored in document[key]]
            for key in ("front", "candidates")
        )
    fields = {key: document[key] for key in _RESULT_KEYS}
    fields["warnings"] = tuple(fields["warnings"])
    fields["candidates"] = (best, *candidates[1:])
    return result_type(best, tuple(best if f == best else f for f in front), **fields)


def _formula(formula: FittedFormula) -> dict[str, Any]:
    return {
        "formula": str(formula),
        "size": formula.size,
        "loss": formula.loss,
        "r2": formula.r2,
        "description_length": formula.description_length,
        "probability": formula.probability,
        "diagnostics": formula.diagnostics,
        "tree": to_lists(formula.tree),
        "uncertainty": _uncertainty(formula.uncertainty),
        "rivals": list(map(_formula, formula.rivals)),
        "extras": _extras(formula.extras),
    }


def _read_formula(
    kind: type[FittedFormula], stored: dict[str, Any], table: Any, functions: Mapping[str, Any]
) -> FittedFormula:
    extras, width = _read_extras(stored["extras"], functions), len(table["names"])
    return kind(
        tree=from_lists(stored["tree"], width + len(extras.known) + len(extras.varying)),
        names=tuple(table["names"]),
        loss=float(stored["loss"]),
        r2=float(stored["r2"]),
        labelled=table["labelled"],
        uncertainty=_read_uncertainty(stored["uncertainty"], width + len(extras.groups)),
        description_length=_number(stored["description_length"]),
        probability=stored.get("probability"),  # version 1 has neither
        diagnostics=tuple(stored.get("diagnostics", ())),
        rivals=tuple(_read_formula(kind, rival, table, functions) for rival in stored["rivals"]),
        target=table["target"],
        numbered=table["numbered"],
        extras=extras,
        categories={name: tuple(levels) for name, levels in table.get("categories", ())},
        outcome=tuple(table.get("outcome", ())),  # version 1 has neither
        dates={name: (unit, origin) for name, (unit, origin) in table.get("dates", ())},
        units=dict(table.get("units", ())),
    )


def _uncertainty(uncertainty: Uncertainty) -> dict[str, Any]:
    noise = uncertainty.noise
    return {
        "tree": to_lists(uncertainty.tree),
        "owners": uncertainty.owners,
        # As pairs, since the order of an object's keys does not survive every tool.
        "values": list(uncertainty.values.items()),
        "snapped": uncertainty.snapped,
        "factor": uncertainty.factor,
        "blind": uncertainty.null_space,
        "undetermined": uncertainty.undetermined,
        "spare_rows": uncertainty.spare_rows,
        "reduced_chi_square": uncertainty.reduced_chi_square,
        "noise": noise.size,
        "noise_kind": noise.kind,
        "noise_floor": noise.floor or None,
        "correlation": noise.correlation,
        "along": noise.along,
        "converged": uncertainty.converged,
        "ranges": uncertainty.ranges,
        "profile": uncertainty.profile,
    }


def _read_uncertainty(stored: dict[str, Any], columns: int) -> Uncertainty:
    count, tree = len(stored["values"]), from_lists(stored["tree"], columns)

    def matrix(name: str, rows: int) -> np.ndarray:
        return np.array(stored[name], float).reshape(rows, -1 if rows else 0)

    return Uncertainty(
        tree=tree,
        owners=matrix("owners", len(tree.free_values())),
        values={name: float(value) for name, value in stored["values"]},
        snapped={name: float(value) for name, value in stored["snapped"].items()},
        factor=matrix("factor", count),
        null_space=matrix("blind", count),
        undetermined=np.array(stored["undetermined"], bool),
        spare_rows=int(stored["spare_rows"]),
        reduced_chi_square=_number(stored["reduced_chi_square"]),
        noise=_read_noise(stored),
        converged=bool(stored["converged"]),
        ranges=matrix("ranges", 2) if stored.get("ranges") else None,  # version 1 has none
        profile={n: (float(a), float(b)) for n, (a, b) in stored.get("profile", {}).items()},
    )


def _read_noise(stored: dict[str, Any]) -> NoiseModel:
    size, floor = float(stored["noise"]), _number(stored["noise_floor"])
    if "noise_kind" not in stored:  # version 1 has two kinds, of which one has a floor
        return NoiseModel("constant" if floor is None else "proportional", size, floor or 0)
    correlation = float(stored["correlation"])
    return NoiseModel(stored["noise_kind"], size, floor or 0, correlation, stored["along"])


def _extras(extras: Extras) -> dict[str, Any]:
    loss = extras.loss
    return {
        "loss": {
            "name": loss.name,
            "delta": loss.delta,
            "function": bool(loss.function),
            "is_centred": loss.is_centred,
            "power": loss.power,
        },
        "known": list(extras.known.items()),
        "varying": extras.varying,
        "groups": extras.groups,
        "group_column": extras.group_column,
        "parts": extras.parts,
    }


def _read_extras(stored: dict[str, Any], functions: Mapping[str, Any]) -> Extras:
    loss = stored["loss"]
    function = functions[loss["name"]] if loss["function"] else None
    return Extras(
        loss=Loss(loss["name"], loss["delta"], function, loss["is_centred"], loss["power"]),
        known=dict(stored["known"]),
        varying=tuple(stored["varying"]),
        groups=tuple(stored["groups"]),
        group_column=stored["group_column"],
        parts=stored["parts"],
    )


def _number(value: Any) -> float | None:
    return None if value is None else float(value)


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN, so they are written as text."""
    text = json.dumps(value, default=lambda array: array.tolist())
    return json.loads(text, parse_constant=lambda word: str(float(word)))


def checksum(document: dict[str, Any]) -> str:
    """Of the values alone, so that reformatting the file does not change it."""
    alike = json.loads(json.dumps(document), parse_int=float, parse_float=lambda s: float(s) + 0)
    return hashlib.sha256(json.dumps(alike, sort_keys=True).encode()).hexdigest()
