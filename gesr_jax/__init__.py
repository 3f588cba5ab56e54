"""Finds the formula behind a table of numbers: `gesr_jax.search(X, y)`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gesr_jax import editors, fitters, kernels, metrics
    from gesr_jax.api import fit, search
    from gesr_jax.evolution.hardware import Hardware
    from gesr_jax.evolution.paper import PaperStrategy
    from gesr_jax.language.population import Population, decode, encode
    from gesr_jax.results.formula import Formula
    from gesr_jax.results.merging import merge
    from gesr_jax.results.result import Result

__all__ = [
    "Formula",
    "Hardware",
    "PaperStrategy",
    "Population",
    "Result",
    "decode",
    "editors",
    "encode",
    "fit",
    "fitters",
    "kernels",
    "merge",
    "metrics",
    "search",
]

# Names load on first use, so that importing the package starts nothing.
_HOMES = {
    "Formula": "results.formula",
    "Hardware": "evolution.hardware",
    "PaperStrategy": "evolution.paper",
    "Population": "language.population",
    "Result": "results.result",
    "decode": "language.population",
    "encode": "language.population",
    "fit": "api",
    "merge": "results.merging",
    "search": "api",
}


def __getattr__(name: str) -> Any:
    if name in ("editors", "fitters", "kernels", "metrics"):
        return importlib.import_module(f"gesr_jax.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("gesr-jax")
    if name in _HOMES:
        return getattr(importlib.import_module(f"gesr_jax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'gesr_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
