"""The loss that a search minimises, on the host."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.language.custom import on_host, why_unusable
from gesr_jax.problem.options import check_between, suggestion

NAMES = ("squared", "absolute", "huber", "relative", "logistic")
LEAST_VARIANCE = 1e-9  # of a count or a proportion, which has none at the end of its range


@dataclasses.dataclass(frozen=True)
class Huber:
    """For `loss=`: errors count squared up to `delta`, in y's unit, and linearly beyond."""

    delta: float

    def __post_init__(self) -> None:
        check_between("delta", self.delta, 1e-300, 1e300)


@dataclasses.dataclass(frozen=True)
class Loss:
    name: str = "squared"
    delta: float | None = None  # Huber's; None until it is taken from the errors
    function: Callable[..., Any] | None = None  # the user's own, of (prediction, y)
    is_centred: bool = False  # whether that is lowest where the two are equal
    power: float = 2.0  # how it grows with a small error

    @property
    def is_robust(self) -> bool:
        return self.function is None and self.name in ("absolute", "huber")

    @property
    def is_least_squares(self) -> bool:
        """A relative loss is one, since the problem's weights hold its 1 / y^2."""
        return self.function is None and self.name in ("squared", "relative")

    @property
    def needs_raw_target(self) -> bool:
        return not (self.is_robust or self.is_least_squares)

    def __str__(self) -> str:
        if self.is_least_squares:
            return f"mean squared {'relative ' * (self.name == 'relative')}error"
        return f"mean {self.name} loss"

    def of_rows(self, prediction: Any, y: np.ndarray) -> np.ndarray:
        """As it is reported."""
        if self.function:
            return _hosted(self.function)(prediction, y)
        if self.name == "relative":
            return ((prediction - y) / y) ** 2
        return (prediction - y) ** 2 if self.name == "squared" else self.terms(prediction, y)[0]

    def terms(self, prediction: Any, y: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each row's loss, its derivative, and a positive curvature that a step can trust."""
        error = prediction - y
        size = np.abs(error)
        closest = 1e-6 * size.mean() + 1e-300
        if self.function:
            return _hosted(custom_terms(self.function, self.is_centred))(prediction, y, closest)
        if self.name == "logistic":
            chance = (1 + np.tanh(prediction / 2)) / 2 + 0 * y
            # Written so, a certain and right prediction costs 0, and nothing cancels.
            loss = y * np.logaddexp(0, np.where(y > 0, -prediction, 0))
            loss += (1 - y) * np.logaddexp(0, np.where(y < 1, prediction, 0))
            return loss, chance - y, np.maximum(chance * (1 - chance), 1e-12)
        if self.name in ("poisson", "binomial"):
            return _deviance_terms(prediction + 0 * y, y, self.name == "binomial")
        if self.name == "absolute" or self.delta is None:
            curvature = 1 / np.maximum(size, closest)
            return size, error * curvature, curvature
        curvature = self.delta / np.maximum(size, self.delta)
        loss = np.where(size <= self.delta, error**2 / 2, self.delta * (size - self.delta / 2))
        return loss, error * curvature, curvature


@np.errstate(all="ignore")
def _deviance_terms(mean: np.ndarray, y: np.ndarray, is_binomial: bool) -> tuple[np.ndarray, ...]:
    """Half the unit deviance, its derivative and the Fisher information, for a predicted mean.

    A binomial row is a Poisson count of successes plus one of failures.
    """
    sides = [(y, mean), (1 - y, 1 - mean)] if is_binomial else [(y, mean)]
    loss, derivative, curvature = np.zeros((3, *mean.shape))
    for sign, (seen, expected) in zip((1, -1), sides, strict=False):
        ratio = np.where(seen > 0, seen / expected, 0)
        # log1p keeps the digits of a close fit, whose two terms nearly cancel.
        excess = (expected - seen) / seen
        half_deviance = np.where(seen > 0, seen * (excess - np.log1p(excess)), expected)
        loss += np.where(expected < 0, np.inf, half_deviance)
        derivative += sign * (1 - ratio)
        curvature += 1 / np.maximum(expected, LEAST_VARIANCE)
    return loss, derivative, curvature


@functools.lru_cache(maxsize=16)
def custom_terms(function: Callable[..., Any], is_centred: bool) -> Callable[..., Any]:
    """`Loss.terms` in JAX. At a corner, errors below `closest` count as that large."""

    def terms(prediction: jax.Array, y: jax.Array, closest: jax.Array) -> tuple[jax.Array, ...]:
        ones = jnp.ones_like(prediction)

        def with_derivative(at: jax.Array) -> tuple[jax.Array, jax.Array]:
            return jax.jvp(lambda value: function(value, y).astype(at.dtype), (at,), (ones,))

        (loss, derivative), (_, second) = jax.jvp(with_derivative, (prediction,), (ones,))
        size = jnp.maximum(jnp.abs(prediction - y), closest)
        curvature = jnp.fmax(jnp.fmax(second, jnp.abs(derivative) / size), 1e-30)
        least = jnp.nan_to_num(function(y, y), posinf=0).astype(loss.dtype) if is_centred else 0
        return jnp.maximum(loss - least, 0), derivative, curvature

    return terms


_hosted = functools.lru_cache(maxsize=32)(on_host)


def loss_for(loss: Any, outcome: tuple[str, ...]) -> Any:
    """A target of two labels has no squared error, so there the default gives way."""
    return "logistic" if outcome and isinstance(loss, str) and loss == "squared" else loss


def check_loss(loss: Any, y: np.ndarray) -> Loss:
    if isinstance(loss, Huber):
        return Loss("huber", float(loss.delta))
    if callable(loss):
        return _custom(loss, y)
    if not isinstance(loss, str) or loss not in NAMES:
        raise ValueError(
            f"loss must be one of {', '.join(map(repr, NAMES))}, a Huber, or a JAX function of "
            f"(prediction, y); got {loss!r}.{suggestion(str(loss), NAMES)}"
        )
    if loss == "relative" and not y.all():
        raise ValueError("loss='relative' divides by y, which is 0 in some row. Give it weight 0.")
    if loss == "logistic" and not (y.min() >= 0 and y.max() <= 1 and 0 < y.mean() < 1):
        raise ValueError(
            "loss='logistic' needs a y of 0 and 1, or False and True, with some of each, or "
            "proportions between 0 and 1."
        )
    return Loss(loss, power=1 if loss == "absolute" else 2)


def _custom(function: Callable[..., Any], y: np.ndarray) -> Loss:
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else "loss"
    if why := why_unusable(function, 2):
        raise ValueError(f"loss must be a JAX function of (prediction, y), row by row, but {why}.")
    y, step = y[:1000], 1e-3 * (np.std(y) or 1)
    at = [_hosted(function)(y + steps * step, y) for steps in (0, -1, 1, -2, 2)]
    rises = np.array([shifted - at[0] for shifted in at[1:]])
    is_centred = bool(np.isfinite(rises).any() and not (rises < -1e-12 * np.abs(at[0])).any())
    if not is_centred and (np.array(at) < 0).any():
        raise ValueError("loss must be lowest where the prediction equals y, or never negative.")
    near, far = np.nansum(rises[:2]), np.nansum(rises[2:])
    power = math.log2(far / near) if is_centred and far > near > 0 else 2
    return Loss(name, None, function, is_centred, min(max(round(power, 1), 1), 4))
