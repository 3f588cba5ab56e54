"""Finds the formula behind a table of numbers: `gesr_jax.search(X, y)`."""

import importlib
from typing import TYPE_CHECKING, Any

from gesr_jax.extras import needed
from gesr_jax.version import __version__ as __version__

if TYPE_CHECKING:
    from gesr_jax import editors, fitters, kernels, metrics
    from gesr_jax.api import fit, replay, search
    from gesr_jax.dynamics.discovery import discover_ode
    from gesr_jax.dynamics.simulation import SimulationWarning
    from gesr_jax.dynamics.system import System
    from gesr_jax.engine.checkpoints import Checkpoint
    from gesr_jax.engine.config import Config
    from gesr_jax.engine.progress import Progress
    from gesr_jax.estimator import GESRRegressor as GESRRegressor
    from gesr_jax.evolution.hardware import Hardware
    from gesr_jax.evolution.paper import PaperStrategy
    from gesr_jax.language.custom import Operator
    from gesr_jax.language.population import Population, decode, encode
    from gesr_jax.loading import load
    from gesr_jax.problem.knowledge.constraints import Constraints
    from gesr_jax.problem.knowledge.losses import Huber
    from gesr_jax.problem.knowledge.units import Units
    from gesr_jax.results.diagnostics import DataWarning
    from gesr_jax.results.formula import Formula
    from gesr_jax.results.merging import merge
    from gesr_jax.results.result import Result

# GESRRegressor is left out, so that `import *` works without scikit-learn.
__all__ = [
    "Checkpoint",
    "Config",
    "Constraints",
    "DataWarning",
    "Formula",
    "Hardware",
    "Huber",
    "Operator",
    "PaperStrategy",
    "Population",
    "Progress",
    "Result",
    "SimulationWarning",
    "System",
    "Units",
    "decode",
    "discover_ode",
    "editors",
    "encode",
    "fit",
    "fitters",
    "kernels",
    "load",
    "merge",
    "metrics",
    "replay",
    "search",
]

# Names load on first use, so that importing the package starts nothing.
_HOMES = {
    "Checkpoint": "engine.checkpoints",
    "Config": "engine.config",
    "Constraints": "problem.knowledge.constraints",
    "DataWarning": "results.diagnostics",
    "Formula": "results.formula",
    "GESRRegressor": "estimator",
    "Hardware": "evolution.hardware",
    "Huber": "problem.knowledge.losses",
    "Operator": "language.custom",
    "PaperStrategy": "evolution.paper",
    "Population": "language.population",
    "Progress": "engine.progress",
    "Result": "results.result",
    "SimulationWarning": "dynamics.simulation",
    "System": "dynamics.system",
    "Units": "problem.knowledge.units",
    "decode": "language.population",
    "discover_ode": "dynamics.discovery",
    "encode": "language.population",
    "fit": "api",
    "load": "loading",
    "merge": "results.merging",
    "replay": "api",
    "search": "api",
}


def __getattr__(name: str) -> Any:
    if name in ("editors", "fitters", "kernels", "metrics"):
        return importlib.import_module(f"gesr_jax.{name}")
    if name == "GESRRegressor":
        needed("sklearn", "sklearn")
    if name in _HOMES:
        return getattr(importlib.import_module(f"gesr_jax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'gesr_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
