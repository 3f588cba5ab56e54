"""Descent along lines, for the fitters that follow gradients.

A line search nested in the step would make every program wait for the slowest. Here each turn of
one flat loop scores one point a program, wherever that program is in its own line search.
"""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gesr_jax.fitters.base import Landscape, LocalFitter, choose
from gesr_jax.kernels.contract import Fit

SUFFICIENT_DECREASE = 1e-4
MOST_REFINEMENTS = 4  # accepted points on one line before it is left anyway


class Iterate(NamedTuple):
    point: jax.Array  # [P, F]
    loss: jax.Array  # [P]
    gradient: jax.Array  # [P, F]


class Line(NamedTuple):
    origin: Iterate
    direction: jax.Array  # [P, F]
    stride: jax.Array  # [P]: the next trial is this many directions from the best point
    refinements: jax.Array  # [P]
    memory: Any  # the method's own, a pytree of [P, ...]


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum(a * b, axis=-1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LineSearchFitter(LocalFitter):
    """Scores up to `steps` points, and stops when a line promises under `tolerance` of the loss."""

    steps: int = 30
    tolerance: float = 1e-6
    flatness: ClassVar[float] = 0.9  # a line is left once its slope has fallen to this share

    @abc.abstractmethod
    def first_memory(self, here: Iterate) -> Any:
        """What the method knows at the start."""

    @abc.abstractmethod
    def new_direction(self, line: Line, here: Iterate) -> tuple[jax.Array, Any]:
        """At the end of a line: the next direction, scaled as a good step, and the memory."""

    def descend(self, landscape: Landscape, start: jax.Array | None) -> Fit:
        start = landscape.start if start is None else start

        def advance(state: tuple[jax.Array, jax.Array, Iterate, Line]) -> Any:
            count, active, best, line = state
            point = best.point + line.stride[:, None] * line.direction
            trial = Iterate(point, *landscape.loss_and_gradient(point, active))
            best, line = choose(active, self._react(best, line, trial), (best, line))
            promised = jnp.abs(line.stride * dot(best.gradient, line.direction))
            return count + 1, active & (promised > self.tolerance * best.loss), best, line

        first = Iterate(start, *landscape.loss_and_gradient(start, jnp.ones(len(start), bool)))
        ones = jnp.ones_like(first.loss)
        line = Line(first, _steepest(first), ones, 0 * ones, self.first_memory(first))
        state = (jnp.int32(0), jnp.isfinite(first.loss), first, line)
        best = lax.while_loop(lambda s: (s[0] < self.steps) & s[1].any(), advance, state)[2]
        return landscape.fit_at(best.point)

    def _react(self, best: Iterate, line: Line, trial: Iterate) -> tuple[Iterate, Line]:
        """Backs off from a trial, carries on along its line, or turns there."""
        slope, new_slope = dot(best.gradient, line.direction), dot(trial.gradient, line.direction)
        expected = line.stride * slope
        decreases = trial.loss < best.loss + SUFFICIENT_DECREASE * expected
        accepted = decreases & jnp.isfinite(new_slope)
        # The lowest point of the parabola through both losses and the old slope.
        shrink = jnp.clip(-expected / (2 * (trial.loss - best.loss - expected)), 0.05, 0.5)
        backed_off = line._replace(stride=line.stride * jnp.where(jnp.isnan(shrink), 0.05, shrink))

        # Where the secant of the slopes crosses 0, or further out if they do not rise.
        rises = (new_slope - slope) * line.stride > 0
        secant = jnp.where(rises, jnp.minimum(new_slope / (slope - new_slope), 4), 4)
        carried_on = line._replace(stride=line.stride * secant, refinements=line.refinements + 1)

        direction, memory = self.new_direction(line, trial)
        direction = choose(dot(direction, trial.gradient) < 0, direction, _steepest(trial))
        turned = Line(trial, direction, jnp.ones_like(slope), jnp.zeros_like(slope), memory)
        is_flat = jnp.abs(new_slope) <= -self.flatness * dot(line.origin.gradient, line.direction)
        onward = choose(is_flat | (line.refinements >= MOST_REFINEMENTS), turned, carried_on)
        return choose(accepted, (trial, onward), (best, backed_off))


def _steepest(here: Iterate) -> jax.Array:
    """Downhill, as far as would take a parabola to a loss of 0, but not far beyond the point."""
    steepness = jnp.linalg.norm(here.gradient, axis=-1)
    farthest = 0.5 * (1 + jnp.linalg.norm(here.point, axis=-1))
    length = jnp.minimum(2 * here.loss / steepness, farthest)
    return -here.gradient * jnp.where(steepness > 0, length / steepness, 0)[:, None]
