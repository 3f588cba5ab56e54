"""Systems as versioned JSON. docs/saving.md describes the format."""

import os
from collections.abc import Mapping
from typing import Any

from gesr_jax.dynamics.fitted import FittedSystem
from gesr_jax.results import storage
from gesr_jax.results.formula import Formula

SYSTEM, VERSION = "gesr-jax system", 1
# The stored keys, in order. Each holds the attribute of its name.
KEYS = (
    *("equations", "states", "controls", "time", "order", "noise", "sizes", "evaluations"),
    *("stop_reason", "seconds", "compile_seconds", "warnings", "versions"),
)


def save(system: FittedSystem, path: str | os.PathLike[str]) -> None:
    body = {key: getattr(system, key) for key in KEYS}
    body["equations"] = list(map(storage.body_of, system.equations))
    # As pairs, since the order of an object's keys does not survive every tool.
    body["noise"] = list(system.noise.items())
    storage.write(path, SYSTEM, VERSION, body)


def read(
    document: dict[str, Any], functions: Mapping[str, Any], kind: type[FittedSystem]
) -> FittedSystem:
    storage.check_functions(document["equations"], functions)
    equations = tuple(storage.read(body, functions, Formula) for body in document["equations"])
    fields = {key: document[key] for key in KEYS}
    fields |= {key: tuple(fields[key]) for key in ("states", "controls", "sizes", "warnings")}
    fields["equations"], fields["noise"] = equations, dict(fields["noise"])
    return kind(**fields)
