"""Systems as versioned JSON. docs/saving.md describes the format."""

import os
from collections.abc import Mapping
from typing import Any

from gesr_jax.dynamics.fitted import FittedSystem, Start
from gesr_jax.problem.noise import NoiseModel
from gesr_jax.results import storage
from gesr_jax.results.formula import Formula

SYSTEM, VERSION = "gesr-jax system", 2
# The stored keys. Each holds the attribute of its name. The first are alike in all candidates.
SHARED = (
    *("states", "controls", "time", "order", "sizes", "evaluations", "stop_reason", "seconds"),
    *("compile_seconds", "warnings", "versions", "time_unit", "time_origin"),
)
_START = ("trajectory", "t", "state", "factor", "undetermined")
_NOISE = ("kind", "size", "floor", "correlation", "along")
_NEW_IN_VERSION_2: dict[str, Any] = {"starts": [], "noise_models": [], "alternatives": []}
_NEW_IN_VERSION_2 |= dict.fromkeys(
    ("probability", "description_length", "time_unit", "time_origin")
)


def save(system: FittedSystem, path: str | os.PathLike[str]) -> None:
    body = _candidate(system) | {key: getattr(system, key) for key in SHARED}
    body["alternatives"] = list(map(_candidate, system.alternatives))
    storage.write(path, SYSTEM, VERSION, body)


def _candidate(system: FittedSystem) -> dict[str, Any]:
    def record(entry: Any, keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: getattr(entry, key) for key in keys}

    return {
        "equations": list(map(storage.body_of, system.equations)),
        # As pairs, since the order of an object's keys does not survive every tool.
        "noise": list(system.noise.items()),
        "noise_models": [
            (name, record(model, _NOISE)) for name, model in system.noise_models.items()
        ],
        "starts": [record(start, _START) for start in system.starts],
        "probability": system.probability,
        "description_length": system.description_length,
    }


def read(
    document: dict[str, Any], functions: Mapping[str, Any], kind: type[FittedSystem]
) -> FittedSystem:
    document = _NEW_IN_VERSION_2 | document if document["version"] == 1 else document
    candidates = [document, *document["alternatives"]]
    storage.check_functions([body for one in candidates for body in one["equations"]], functions)
    shared = {key: document[key] for key in SHARED}
    shared |= {key: tuple(shared[key]) for key in ("states", "controls", "sizes", "warnings")}
    best, *others = (_fields(stored, functions) | shared for stored in candidates)
    return kind(**best, alternatives=tuple(kind(**fields) for fields in others))


def _fields(stored: dict[str, Any], functions: Mapping[str, Any]) -> dict[str, Any]:
    def start(entry: dict[str, Any]) -> Start:
        factor = tuple(tuple(map(float, row)) for row in entry["factor"])
        state, undetermined = tuple(entry["state"]), tuple(entry["undetermined"])
        return Start(entry["trajectory"], entry["t"], state, factor, undetermined)

    return {
        "equations": tuple(storage.read(body, functions, Formula) for body in stored["equations"]),
        "noise": dict(stored["noise"]),
        "noise_models": {
            n: NoiseModel(*(m[key] for key in _NOISE)) for n, m in stored["noise_models"]
        },
        "starts": tuple(map(start, stored["starts"])),
        "probability": stored["probability"],
        "description_length": stored["description_length"],
    }
