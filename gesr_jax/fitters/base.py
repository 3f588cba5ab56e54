"""What fitters share. Axes: P programs, K points a program, F free constants."""

import abc
import dataclasses
import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gesr_jax.kernels.contract import Backend, Data, Effort, Fit, Objective, Score
from gesr_jax.language import operators as op
from gesr_jax.language.constants import free_constants
from gesr_jax.language.population import Population


class Point(NamedTuple):
    constants: jax.Array  # [P, F]
    loss: jax.Array  # [P]


class Landscape:
    """Each program's loss as a function of its first `max_free` free constants.

    A fitter may give up on a program whose loss will not fall below `to_beat` [P].
    """

    def __init__(
        self,
        backend: Backend,
        population: Population,
        data: Data,
        objective: Objective,
        max_free: int,
        to_beat: jax.Array | None = None,
    ) -> None:
        self.to_beat = to_beat
        self.backend, self.data, self.objective, self.max_free = backend, data, objective, max_free
        constants = population.constants.astype(data.columns.dtype)
        self.population = population._replace(constants=constants)
        self._places = free_constants(population.tokens, max_free)
        self.present = self._places.present  # [P, F]
        self.start = self._places.take(constants)  # [P, F]

    def losses(self, points: jax.Array, active: jax.Array | None = None) -> jax.Array:
        """[P, K, F] -> [P, K]. Programs without constants, or not `active`, cost nothing: +inf."""
        return self._score(points, active, with_gradient=False).loss

    def loss_and_gradient(self, point: jax.Array, active: jax.Array) -> tuple[jax.Array, jax.Array]:
        """[P, F] -> the loss [P] and its gradient [P, F]."""
        loss, gradient = self._score(point[:, None], active, with_gradient=True)
        return loss[:, 0], gradient[:, 0]

    def fit_from(self, point: jax.Array | None, effort: Effort) -> Fit:
        """The kernel's own Levenberg-Marquardt, from `point` or else the current constants."""
        programs = self.population
        if point is not None:
            programs = programs._replace(constants=self._places.put(programs.constants, point))
        return self.backend.fit(programs, self.data, self.objective, effort, max_free=self.max_free)

    def fit_at(self, point: jax.Array | None) -> Fit:
        return self.fit_from(point, Effort(steps=0))

    def _score(self, points: jax.Array, active: jax.Array | None, with_gradient: bool) -> Score:
        running = self.present.any(axis=1) & (True if active is None else active)
        tokens = jnp.where(running[:, None], self.population.tokens, op.PAD)
        programs = self.population._replace(tokens=tokens)
        return self.backend.score(programs, points, self.data, self.objective, None, with_gradient)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fitter(abc.ABC):
    """Frozen settings, so that equal fitters share their compiled code."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, least = getattr(self, field.name), field.metadata.get("least", 0)
            kind = numbers.Integral if field.type is int else numbers.Real
            if field.type in (int, float) and not (isinstance(value, kind) and value >= least):
                word = "a whole number" if field.type is int else "a number"
                raise ValueError(f"{field.name} must be {word} of at least {least}, got {value!r}.")

    @abc.abstractmethod
    def __call__(self, key: jax.Array, landscape: Landscape) -> Fit:
        """Fitted constants, with a loss no higher than that of the current ones."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class LocalFitter(Fitter):
    """Goes downhill from the `start`: the "current" constants, or "random" standard normal ones."""

    start: str = "current"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start not in ("current", "random"):
            raise ValueError(f"start must be 'current' or 'random', got {self.start!r}.")

    def __call__(self, key: jax.Array, landscape: Landscape) -> Fit:
        if self.start == "current":
            return self.descend(landscape, None)
        start = jax.random.normal(key, landscape.start.shape, landscape.start.dtype)
        new, old = self.descend(landscape, start * landscape.present), landscape.fit_at(None)
        return choose(new.loss < old.loss, new, old)

    @abc.abstractmethod
    def descend(self, landscape: Landscape, start: jax.Array | None) -> Fit:
        """From `start` [P, F], or from the current constants."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class NoFit(Fitter):
    """The control: scores programs as they are, so constants change only by mutation."""

    def __call__(self, key: jax.Array, landscape: Landscape) -> Fit:
        return landscape.fit_at(None)


def choose(condition: jax.Array, new: Any, old: Any) -> Any:
    """Program by program, `new` where `condition` [P] holds. Both are pytrees of [P, ...]."""

    def select(a: jax.Array, b: jax.Array) -> jax.Array:
        shape = condition.shape + (1,) * (a.ndim - condition.ndim)
        return jnp.where(condition.reshape(shape), a, b)

    return jax.tree.map(select, new, old)


def best_of(points: jax.Array, losses: jax.Array) -> Point:
    """Each program's lowest of K points; the first, if they tie."""
    index = jnp.argmin(losses, axis=1)
    return Point(points[jnp.arange(len(points)), index], losses.min(axis=1))


def search_radius(landscape: Landscape, reach: float) -> jax.Array:
    """[P, 1, F]: how far from each current constant a global fitter looks."""
    return (reach * jnp.maximum(jnp.abs(landscape.start), 1) * landscape.present)[:, None]


def scattered(key: jax.Array, landscape: Landscape, count: int, reach: float) -> jax.Array:
    """[P, count, F]: the current constants, then points ever further from them."""
    start = landscape.start[:, None]
    offsets = jax.random.uniform(key, (len(start), count, start.shape[-1]), start.dtype, -1, 1)
    shares = jnp.linspace(0, 1, count, dtype=start.dtype)[None, :, None] ** 2
    return start + offsets * shares * search_radius(landscape, reach)


def at_least(least: int, default: int) -> Any:
    return dataclasses.field(default=default, metadata={"least": least})
