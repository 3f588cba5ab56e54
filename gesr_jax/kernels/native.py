"""The contract on a compiled library, as XLA custom calls. The CPU's and the GPU's are alike."""

import ctypes
import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from gesr_jax.kernels import contract
from gesr_jax.kernels.contract import Data, Effort, Fit, Objective, Rules, Score
from gesr_jax.kernels.subroutines import Subroutines
from gesr_jax.language.population import Population

# JAX's persistent cache keys on a call's name, not on the library: count up when arguments change.
_CALL_VERSION = 3


def installed(name: str) -> Path | None:
    # An editable install keeps built files in a second folder of the package.
    paths = (Path(folder, name) for folder in sys.modules[str(__package__)].__path__)
    return next((path for path in paths if path.exists()), None)


@dataclasses.dataclass(frozen=True, eq=False)
class Library:
    """libgesr_NAME.so, from the path in GESR_NAME_LIBRARY, the package or `build`."""

    name: str
    platform: str  # JAX's name for where it runs
    if_absent: str
    build: Callable[[], str] = str  # gives a path or "", or raises OSError

    def target(self, task: str) -> str:
        return f"gesr_{self.name}_{task}_v{_CALL_VERSION}"

    @functools.cached_property
    def path(self) -> str:
        given = os.environ.get(f"GESR_{self.name.upper()}_LIBRARY")
        return given or str(installed(f"libgesr_{self.name}.so") or self.build())

    @functools.cached_property
    def loaded(self) -> ctypes.CDLL | str:
        """The registered library, or the reason that there is none."""
        try:
            if not self.path:
                return self.if_absent
            library = ctypes.CDLL(self.path)
        except OSError as error:
            return f"it could not be loaded ({error})"
        platform = "CUDA" if self.platform == "cuda" else self.platform
        for task in ("evaluate", "score", "fit"):
            handler = jax.ffi.pycapsule(getattr(library, f"gesr_{task}"))
            jax.ffi.register_ffi_target(self.target(task), handler, platform=platform)
        return library


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A backend."""

    NAME: str
    library: Library
    threads: int = 2**31 - 1  # the most that it takes from XLA's pool, on a CPU
    subroutines: Subroutines | None = None  # a loss among them replaces whichever a call names

    def why_missing(self) -> str | None:
        """Why the library cannot be used, or None if it can."""
        return self.library.loaded if isinstance(self.library.loaded, str) else None

    def evaluate(
        self, population: Population, columns: jax.Array, dataset: ArrayLike = 0
    ) -> jax.Array:
        shape = (len(population.tokens), columns.shape[-1])
        return self._call("evaluate", [shape], population, columns, dataset)[0]

    def score(
        self,
        population: Population,
        points: jax.Array,
        data: Data,
        objective: Objective,
        rules: Rules | None = None,
        with_gradient: bool = True,
    ) -> Score:
        count, starts, free = points.shape
        shapes = [(count, starts), (count, starts, free if with_gradient else 0)]
        arguments = _objective_arguments(population, data, objective, rules)
        points = jnp.asarray(points, data.columns.dtype)
        return Score(*self._call("score", shapes, population, *arguments, points))

    def fit(
        self,
        population: Population,
        data: Data,
        objective: Objective,
        effort: Effort,
        rules: Rules | None = None,
        max_free: int | None = None,
    ) -> Fit:
        shape, dtype = population.tokens.shape, data.columns.dtype
        bounds = (jnp.zeros((0, 0)),) * 2 if rules is None else (rules.lower, rules.upper)
        outputs = self._call(
            "fit",
            [shape, shape[:1], shape[:1], shape[:1]],
            population,
            *_objective_arguments(population, data, objective, rules),
            *(jnp.asarray(bound, dtype) for bound in bounds),
            jnp.asarray(effort.steps, jnp.int32),
            jnp.asarray(effort.tolerance, dtype),
            contract.losses_to_beat(effort, population, dtype),
            max_free=np.int32(contract.free_capacity(population, max_free)),
        )
        return Fit(*outputs)

    def _call(
        self,
        task: str,
        shapes: Sequence[tuple[int, ...]],
        population: Population,
        columns: jax.Array,
        dataset: ArrayLike,
        *arguments: jax.Array,
        **attributes: Any,
    ) -> Any:
        if reason := self.why_missing():
            raise RuntimeError(f"The {self.NAME} kernel is not available: {reason}.")
        if self.library.platform == "cpu":
            attributes["threads"] = np.int32(self.threads)
        outputs = [jax.ShapeDtypeStruct(shape, columns.dtype) for shape in shapes]
        call = jax.ffi.ffi_call(self.library.target(task), outputs, vmap_method="sequential")
        return call(
            jnp.asarray(population.tokens, jnp.int32),
            jnp.asarray(population.constants, columns.dtype),
            contract.per_program(dataset, population),
            columns,
            *arguments,
            *(self.subroutines.arrays(columns.dtype) if self.subroutines else ()),
            **attributes,
        )


def _objective_arguments(
    population: Population, data: Data, objective: Objective, rules: Rules | None
) -> tuple[Any, ...]:
    dtype = data.columns.dtype
    return (
        data.columns,
        objective.dataset,
        jnp.asarray(data.target, dtype),
        jnp.asarray(data.weights, dtype),
        contract.per_program(objective.linear_scaling, population),
        jnp.asarray(objective.loss, jnp.int32),
        jnp.asarray(objective.huber_delta, dtype),
        jnp.asarray(jnp.zeros((0, 0)) if rules is None else rules.ties, jnp.int32),
    )
