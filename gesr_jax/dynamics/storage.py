"""Systems as versioned JSON. docs/saving.md describes the format."""

import os
from collections.abc import Mapping
from typing import Any

from gesr_jax.dynamics.system import System
from gesr_jax.results import storage

SYSTEM, VERSION = "gesr-jax system", 1


def save(system: System, path: str | os.PathLike[str]) -> None:
    body = vars(system) | {
        "equations": [storage.body_of(equation) for equation in system.equations]
    }
    # As pairs, since the order of an object's keys does not survive every tool.
    storage.write(path, SYSTEM, VERSION, body | {"noise": list(system.noise.items())})


def read(document: dict[str, Any], functions: Mapping[str, Any]) -> System:
    fields = {name: document[name] for name in System.__dataclass_fields__}
    fields |= {name: tuple(entry) for name, entry in fields.items() if isinstance(entry, list)}
    storage.check_functions(document["equations"], functions)
    equations = tuple(storage.read(equation, functions) for equation in document["equations"])
    fields.update(equations=equations, noise=dict(document["noise"]))
    return System(**fields)
