"""Nonlinear conjugate gradients."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from gesr_jax.fitters.line_search import Iterate, Line, LineSearchFitter, dot


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConjugateGradient(LineSearchFitter):
    """Polak-Ribiere with restarts, for up to `steps` losses and gradients."""

    steps: int = 60
    flatness: ClassVar[float] = 0.1  # directions stay conjugate only if lines are followed closely

    def first_memory(self, here: Iterate) -> jax.Array:
        """The last direction, before it was scaled."""
        return -here.gradient

    def new_direction(self, line: Line, here: Iterate) -> tuple[jax.Array, jax.Array]:
        old, new = line.origin.gradient, here.gradient
        share = jnp.maximum(dot(new, new - old) / dot(old, old), 0)
        direction = share[:, None] * line.memory - new
        direction = jnp.where((dot(direction, new) < 0)[:, None], direction, -new)
        # Expect to gain as much as on the last line, or all of the loss if that is less.
        gain = jnp.minimum(line.origin.loss - here.loss, here.loss)
        return direction * (-2 * gain / dot(direction, new))[:, None], direction
