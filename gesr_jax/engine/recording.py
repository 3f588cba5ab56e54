"""The options of a search as plain data, from which it can be run again."""

import dataclasses
import hashlib
import math
import platform
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from gesr_jax import fitters
from gesr_jax.editors.guidance import Guidance
from gesr_jax.editors.weights import Editors
from gesr_jax.evolution.hardware import Hardware
from gesr_jax.evolution.paper import PaperStrategy
from gesr_jax.language import operators as op
from gesr_jax.problem.knowledge.constraints import Constraints
from gesr_jax.problem.knowledge.losses import Huber
from gesr_jax.problem.knowledge.units import Units
from gesr_jax.problem.options import Options
from gesr_jax.version import __version__

_FITTER_TYPES = tuple(map(type, fitters.BY_NAME.values()))
_SETTING_TYPES = (Guidance, Hardware, PaperStrategy, Units, Constraints, Huber, *_FITTER_TYPES)
_SETTINGS = {kind.__name__: kind for kind in _SETTING_TYPES}


def versions() -> dict[str, str]:
    libraries = {name: import_module(name).__version__ for name in ("jax", "jaxlib", "numpy")}
    return {"gesr-jax": __version__, "python": platform.python_version()} | libraries


def recorded(options: Options, editors: Editors | None, **others: Any) -> dict[str, Any]:
    """By the names that `search` takes. The user's own editors are known only by their hash."""
    record = {
        "time_limit": plain(options.time_limit),
        "max_evaluations": plain(options.max_evaluations),
        "seed": options.seed,
        "operators": [op.BY_TOKEN[token].name for token in sorted(options.operators)],
        "max_size": options.max_size,
        "scaling": options.scaling,
        "polish": options.polish,
        "snap": options.snap,
        "prior": options.prior,
        "noise": options.noise,
        "editors": editors and {"type": "Editors", "sha256": _digest(editors)},
    }
    # Files also hold custom operators under these names, so the built-in ones are marked.
    extra = {*op.OPERATORS} - {*op.CORE.values()}
    if built_in := sorted(o.name for o in extra if o.token in options.operators):
        record["built_in"] = built_in
    return record | {name: plain(setting) for name, setting in others.items()}


def revived(record: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Arguments for `search`. Those `given` replace what was recorded."""
    record = dict(record)
    known = {*op.CORE, *record.pop("built_in", ())}

    def setting(name: str, stored: Any) -> Any:
        if name == "operators" and (custom := ", ".join(o for o in stored if o not in known)):
            raise ValueError(f"This search used your own {custom}. Pass operators= again.")
        if not isinstance(stored, dict) or "type" not in stored:
            return stored
        if (kind := stored["type"]) not in _SETTINGS:
            raise ValueError(f"This search used your own {kind}. Pass it again as {name}=.")
        return _SETTINGS[kind](**{key: stored[key] for key in stored if key != "type"})

    return {name: setting(name, record[name]) for name in record if name not in given} | given


def plain(setting: Any) -> Any:
    if isinstance(setting, Mapping):
        return {str(key): plain(entry) for key, entry in setting.items()}
    if isinstance(setting, list | tuple):
        return list(map(plain, setting))
    if not dataclasses.is_dataclass(setting):
        if callable(setting):
            return {"type": f"function {getattr(setting, '__name__', '')}"}
        setting = setting.item() if hasattr(setting, "item") else setting
        return None if setting in (math.inf, -math.inf) else setting
    name = type(setting).__name__
    if _SETTINGS.get(name) is not type(setting):
        return {"type": f"{type(setting).__module__}.{name}"}
    return {"type": name} | {key: plain(field) for key, field in vars(setting).items()}


def _digest(editors: Editors) -> str:
    weights = (array.tobytes() for _, array in sorted(editors.weights.items()))
    return hashlib.sha256(b"".join(weights)).hexdigest()
