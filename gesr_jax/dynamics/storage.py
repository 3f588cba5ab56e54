"""Systems as versioned JSON. docs/saving.md describes the format."""

import os
from collections.abc import Mapping
from typing import Any

from gesr_jax.dynamics.fitted import FittedSystem
from gesr_jax.results import storage
from gesr_jax.results.formula import Formula

SYSTEM, VERSION = "gesr-jax system", 1


def save(system: FittedSystem, path: str | os.PathLike[str]) -> None:
    body = {
        "equations": list(map(storage.body_of, system.equations)),
        "states": system.states,
        "controls": system.controls,
        "time": system.time,
        "order": system.order,
        # As pairs, since the order of an object's keys does not survive every tool.
        "noise": list(system.noise.items()),
        "sizes": system.sizes,
        "evaluations": system.evaluations,
        "stop_reason": system.stop_reason,
        "seconds": system.seconds,
        "compile_seconds": system.compile_seconds,
        "warnings": system.warnings,
        "versions": system.versions,
    }
    storage.write(path, SYSTEM, VERSION, body)


def read(
    document: dict[str, Any], functions: Mapping[str, Any], kind: type[FittedSystem]
) -> FittedSystem:
    storage.check_functions(document["equations"], functions)
    return kind(
        equations=tuple(storage.read(body, functions, Formula) for body in document["equations"]),
        states=tuple(document["states"]),
        controls=tuple(document["controls"]),
        time=document["time"],
        order=document["order"],
        noise=dict(document["noise"]),
        sizes=tuple(document["sizes"]),
        evaluations=document["evaluations"],
        stop_reason=document["stop_reason"],
        seconds=document["seconds"],
        compile_seconds=document["compile_seconds"],
        warnings=tuple(document["warnings"]),
        versions=document["versions"],
    )
