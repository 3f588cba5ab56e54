"""What every backend computes.

Axes: P programs, L token slots, F free constants (from the left, ties counted once), K vectors of
them, S data sets, D columns, N rows.
A malformed program, or one whose data set does not exist, has NaN values and infinite loss.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from gesr_jax.language.population import Population

SQUARED, ABSOLUTE, HUBER, RELATIVE, LOGISTIC = range(5)
LOSSES = ("squared", "absolute", "huber", "relative", "logistic")

SCALE, OFFSET = 1, 2  # bits of `Objective.linear_scaling`; unset, the two are 1 and 0
OPTIMISM = 3  # later steps seldom gain more than so many times what the next one promises


class Data(NamedTuple):
    columns: jax.Array  # [S, D, N] float32 or float64, which sets the precision of the call
    target: jax.Array  # [S, N]
    weights: jax.Array  # [S, N]; a row of weight 0 is masked, whatever it holds


class Objective(NamedTuple):
    """The weighted mean loss of `scale * program + offset`. Every field is traced."""

    loss: ArrayLike = SQUARED
    huber_delta: ArrayLike = 1.0
    linear_scaling: ArrayLike = 0  # scalar or [P]: which of SCALE and OFFSET are solved for
    dataset: ArrayLike = 0  # scalar or [P]


class Rules(NamedTuple):
    """Limits on free constants. Tied constants take the value and bounds of the first of them."""

    ties: jax.Array  # [P, L] int32: the constants of a program with equal labels are one
    lower: jax.Array  # [P, L]
    upper: jax.Array  # [P, L]

    @classmethod
    def none(cls, population: Population) -> "Rules":
        """Rules that limit nothing, to be changed with `_replace`."""
        shape = population.tokens.shape
        unbounded = jnp.full(shape, jnp.inf, population.constants.dtype)
        distinct_labels = jnp.broadcast_to(jnp.arange(shape[1], dtype=jnp.int32), shape)
        return cls(distinct_labels, -unbounded, unbounded)


class Effort(NamedTuple):
    """How hard Levenberg-Marquardt tries."""

    steps: ArrayLike = 8  # trial points, accepted or not
    tolerance: ArrayLike = 1e-5  # stop once a step gains, or promises, less than this share of loss
    # Scalar or [P]: stop once OPTIMISM times what a step promises would leave the loss above this.
    to_beat: ArrayLike | None = None


class Score(NamedTuple):
    loss: jax.Array  # [P, K], +inf where the program is undefined on a row
    gradient: jax.Array  # [P, K, F], 0 past a program's last constant; [P, K, 0] if not asked for


class Fit(NamedTuple):
    constants: jax.Array  # [P, L], with a loss no higher than at the start
    loss: jax.Array  # [P], +inf where the program is undefined on a row
    scale: jax.Array  # [P]
    offset: jax.Array  # [P]


class Backend(Protocol):
    """A module with these functions. All of them trace under `jit`."""

    NAME: str

    def evaluate(
        self, population: Population, columns: jax.Array, dataset: ArrayLike = ...
    ) -> jax.Array:
        """The values [P, N] on `columns` [S, D, N]."""

    def score(
        self,
        population: Population,
        points: jax.Array,
        data: Data,
        objective: Objective,
        rules: Rules | None = ...,
        with_gradient: bool = ...,
    ) -> Score:
        """The loss with the first F free constants at `points` [P, K, F], whatever their bounds."""

    def fit(
        self,
        population: Population,
        data: Data,
        objective: Objective,
        effort: Effort,
        rules: Rules | None = ...,
        max_free: int | None = ...,
    ) -> Fit:
        """Levenberg-Marquardt on the first `max_free` free constants (static; by default all)."""


def per_program(setting: ArrayLike, population: Population) -> jax.Array:
    return jnp.broadcast_to(jnp.asarray(setting, jnp.int32), population.tokens.shape[:1])


def losses_to_beat(effort: Effort, population: Population, dtype: DTypeLike) -> jax.Array:
    given = jnp.inf if effort.to_beat is None else effort.to_beat
    return jnp.broadcast_to(jnp.asarray(given, dtype), population.tokens.shape[:1])


def free_capacity(population: Population, max_free: int | None) -> int:
    most_leaves = (population.tokens.shape[1] + 1) // 2
    return most_leaves if max_free is None else min(max_free, most_leaves)
