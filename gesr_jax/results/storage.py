"""Results and formulas as versioned JSON. docs/saving.md describes the format."""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from gesr_jax.files import check_format, local_path, write_local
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


def save(saved: Result | Formula, path: str | os.PathLike[str]) -> None:
    if isinstance(saved, Result):
        tag, first = RESULT, saved.best
        body = {own.name: getattr(saved, own.name) for own in dataclasses.fields(saved)}
        body |= {"best": _formula(saved.best), "front": list(map(_formula, saved.front))}
    else:
        tag, first, body = FORMULA, saved, {"best": _formula(saved)}
    table = {key: getattr(first, name) for key, name in _TABLE.items()}
    formulas = [
        own for member in getattr(saved, "front", [first]) for own in (member, *member.rivals)
    ]
    tokens = {node.token for own in formulas for node in own._tree.walk()}
    table["operators"] = {
        own.operator.name: int(own) for own in tokens if isinstance(own, op.OwnToken)
    }
    document = _plain({"format": tag, "version": VERSIONS[tag], "table": table} | body)
    text = json.dumps(document | {"checksum": _checksum(document)}, indent=1, allow_nan=False)
    write_local(path, text.encode() + b"\n")


def load(path: str | os.PathLike[str], functions: Mapping[str, Any] | None = None) -> Any:
    """The `Result` or `Formula` that `save` wrote. Nothing in the file is run.

    `functions` gives, by name, any operators or loss of your own that the search used.

    Raises:
        ValueError: If the file is damaged, of another kind, or from a newer release.
    """
    try:
        document = json.loads(local_path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a {RESULT}: it is no JSON.") from error
    tag = check_format(path, document, VERSIONS)
    try:
        if document.pop("checksum") != _checksum(document):
            raise ValueError("its contents do not match its checksum")
        loss, operators = document["best"]["extras"]["loss"], document["table"]["operators"]
        missing = [*operators, *[loss["name"]] * loss["function"]] - (functions or {}).keys()
        if not missing:
            return _read(tag, document, functions or {})
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}.") from error
    wanted = ", ".join(f"{name!r}: ..." for name in sorted(missing))
    raise ValueError(f"{path} uses functions of your own. Load it with functions={{{wanted}}}.")


def _read(tag: str, document: dict[str, Any], functions: Mapping[str, Any]) -> Result | Formula:
    table = {name: document["table"][key] for key, name in _TABLE.items()}
    table["names"] = tuple(table["names"])
    with op.using(
        token_for(number, name, functions[name], int(op.ARITY[number]))
        for name, number in document["table"]["operators"].items()
    ):
        best = _read_formula(document["best"], table, functions)
        if tag == FORMULA:
            return best
        front = [_read_formula(own, table, functions) for own in document["front"]]
    fields = {own.name: document[own.name] for own in dataclasses.fields(Result)}
    fields["front"] = tuple(best if own == best else own for own in front)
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
    own: dict[str, Any], table: dict[str, Any], functions: Mapping[str, Any]
) -> Formula:
    stored, loss = own["extras"], own["extras"]["loss"]
    extras = Extras(
        Loss(**loss | {"function": functions[loss["name"]] if loss["function"] else None}),
        dict(stored["known"]),
        tuple(stored["varying"]),
        tuple(stored["groups"]),
        stored["group_column"],
        stored["parts"],
    )
    spread, width = own["uncertainty"], len(table["names"])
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
        _tree=from_lists(own["tree"], width + len(extras.known) + len(extras.varying)),
        loss=float(own["loss"]),
        r2=float(own["r2"]),
        _uncertainty=uncertainty,
        description_length=_number(own["description_length"]),
        rivals=tuple(_read_formula(rival, table, functions) for rival in own["rivals"]),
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
        return {key: _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _checksum(document: dict[str, Any]) -> str:
    """Of the values alone, so that reformatting the file does not change it."""
    alike = json.loads(json.dumps(document), parse_int=float, parse_float=lambda s: float(s) + 0)
    return hashlib.sha256(json.dumps(alike, sort_keys=True).encode()).hexdigest()
