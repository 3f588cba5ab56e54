"""Finds the formula behind a table of numbers: `gesr_jax.search(X, y)`."""

import gc
import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from gesr_jax import forks as forks, interrupts  # a fork must be seen before any name is used
from gesr_jax.extras import needed
from gesr_jax.version import __version__ as __version__

if TYPE_CHECKING:
    from gesr_jax import (
        editors as editors,
        fitters as fitters,
        kernels as kernels,
        metrics as metrics,
    )
    from gesr_jax.api import replay as replay, search as search
    from gesr_jax.dynamics.discovery import discover_ode as discover_ode
    from gesr_jax.dynamics.fitting import fit_ode as fit_ode
    from gesr_jax.dynamics.simulation import SimulationWarning as SimulationWarning
    from gesr_jax.dynamics.system import System as System
    from gesr_jax.engine.checkpoints import Checkpoint as Checkpoint
    from gesr_jax.engine.config import Config as Config
    from gesr_jax.engine.progress import Progress as Progress
    from gesr_jax.estimator import GESRRegressor as GESRRegressor
    from gesr_jax.evolution.hardware import Hardware as Hardware
    from gesr_jax.evolution.paper import PaperStrategy as PaperStrategy
    from gesr_jax.fitting import compare as compare, fit as fit
    from gesr_jax.language.custom import Operator as Operator
    from gesr_jax.language.population import (
        Population as Population,
        decode as decode,
        encode as encode,
    )
    from gesr_jax.loading import load as load
    from gesr_jax.problem.knowledge.constraints import Constraints as Constraints
    from gesr_jax.problem.knowledge.losses import Huber as Huber
    from gesr_jax.problem.knowledge.units import Units as Units
    from gesr_jax.problem.noise import NoiseModel as NoiseModel
    from gesr_jax.results.comparison import Comparison as Comparison
    from gesr_jax.results.data_warning import DataWarning as DataWarning
    from gesr_jax.results.formula import Formula as Formula
    from gesr_jax.results.merging import merge as merge
    from gesr_jax.results.result import Result as Result


# Names load on first use, so that importing the package starts nothing.
_HOMES = {
    "Checkpoint": "engine.checkpoints",
    "Comparison": "results.comparison",
    "Config": "engine.config",
    "Constraints": "problem.knowledge.constraints",
    "DataWarning": "results.data_warning",
    "Formula": "results.formula",
    "GESRRegressor": "estimator",
    "Hardware": "evolution.hardware",
    "Huber": "problem.knowledge.losses",
    "NoiseModel": "problem.noise",
    "Operator": "language.custom",
    "PaperStrategy": "evolution.paper",
    "Population": "language.population",
    "Progress": "engine.progress",
    "Result": "results.result",
    "SimulationWarning": "dynamics.simulation",
    "System": "dynamics.system",
    "Units": "problem.knowledge.units",
    "compare": "fitting",
    "decode": "language.population",
    "discover_ode": "dynamics.discovery",
    "encode": "language.population",
    "fit": "fitting",
    "fit_ode": "dynamics.fitting",
    "load": "loading",
    "merge": "results.merging",
    "replay": "api",
    "search": "api",
}
_PACKAGES = ("editors", "fitters", "kernels", "metrics")


def __getattr__(name: str) -> Any:
    if name not in (*_HOMES, *_PACKAGES):
        raise AttributeError(f"module 'gesr_jax' has no attribute {name!r}")
    with interrupts.insisting():
        if name == "GESRRegressor":
            needed("sklearn", "sklearn")
        module = _imported(f"gesr_jax.{_HOMES.get(name, name)}")
    return module if name in _PACKAGES else getattr(module, name)


def _imported(name: str) -> ModuleType:
    """Pauses the garbage collector, which would scan the 100,000 objects of JAX again and again."""
    if name in sys.modules or not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        if not gc.get_freeze_count():  # what the program has frozen must stay so
            gc.freeze()
            gc.unfreeze()  # they are now in the oldest generation, without a scan
        gc.enable()


def __dir__() -> list[str]:
    # GESRRegressor is left out, so that `import *` works without scikit-learn.
    return sorted({*_HOMES, *_PACKAGES} - {"GESRRegressor"})


if not TYPE_CHECKING:  # type checkers cannot read a computed list, and go by the imports above
    __all__ = __dir__()
