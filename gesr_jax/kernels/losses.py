"""The loss of `scale * values + offset` for one program in JAX, with linear scaling solved for.

Every loss is handled as weighted least squares about the current prediction (iteratively
reweighted least squares), so one Gauss-Newton step serves them all.
"""

import contextvars
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gesr_jax.kernels import maths
from gesr_jax.kernels.contract import ABSOLUTE, HUBER, LOGISTIC, OFFSET, RELATIVE, SCALE, Objective

REWEIGHTINGS = 8
# While this is set, it is the loss: (prediction, y, closest) -> loss, derivative, curvature.
CUSTOM: contextvars.ContextVar[Any] = contextvars.ContextVar("loss", default=None)


class Outcome(NamedTuple):
    """Half the gradient in a parameter is sum(root * residual * d(prediction))."""

    loss: jax.Array
    scale: jax.Array
    offset: jax.Array
    root: jax.Array  # [N] square root of each row's share of half the curvature
    residual: jax.Array  # [N]
    linear_scaling: jax.Array  # [2, N] orthonormal columns of the offset and scale; 0 if not fitted


def measure(values: jax.Array, y: jax.Array, weights: jax.Array, objective: Objective) -> Outcome:
    """All arrays are [N], and `objective.linear_scaling` is this program's."""
    kept = weights > 0
    values, y = jnp.where(kept, values, 0), jnp.where(kept, y, 1)
    root = jnp.sqrt(jnp.where(kept, weights / jnp.sum(weights, where=kept), 0))
    root = root / jnp.where(objective.loss == RELATIVE, jnp.abs(y), 1)
    kind, linear_scaling = jnp.asarray(objective.loss), jnp.asarray(objective.linear_scaling)

    def reweighted() -> Outcome:
        def improve(_turn: int, fit: Outcome) -> Outcome:
            prediction = fit.scale * values + fit.offset
            _, working_root, residual = _linearise(prediction, y, root, objective)
            aim = prediction - jnp.where(kept, residual / working_root, 0)
            return _least_squares(values, aim, working_root, linear_scaling)

        # For the logistic loss the first fit is Newton's step from a prediction of 0.
        first_aim = jnp.where(kind == LOGISTIC, 4 * y - 2, y)
        first = _least_squares(values, first_aim, root, linear_scaling)
        fit = lax.fori_loop(0, REWEIGHTINGS, improve, first)
        loss, last_root, residual = _linearise(fit.scale * values + fit.offset, y, root, objective)
        columns = _least_squares(values, y, last_root, linear_scaling).linear_scaling
        # Reweighting stops short of the best scaling; the constants are not to blame for the rest.
        residual -= jnp.sum(columns * jnp.sum(columns * residual[None], 1, keepdims=True), axis=0)
        return Outcome(loss, fit.scale, fit.offset, last_root, residual, columns)

    robust = (kind == ABSOLUTE) | (kind == HUBER) | (kind == LOGISTIC)
    if CUSTOM.get():
        fit = reweighted()
    else:
        fit = lax.cond(robust, reweighted, lambda: _least_squares(values, y, root, linear_scaling))
    defined = jnp.isfinite(jnp.stack([fit.loss, fit.scale, fit.offset])).all() & kept.any()
    return fit._replace(
        loss=jnp.where(defined, fit.loss, jnp.inf),
        scale=jnp.where(defined, fit.scale, 1),
        offset=jnp.where(defined, fit.offset, 0),
    )


def _least_squares(
    values: jax.Array, y: jax.Array, root: jax.Array, linear_scaling: jax.Array
) -> Outcome:
    has_scale, has_offset = linear_scaling & SCALE > 0, linear_scaling & OFFSET > 0
    root_norm = jnp.sum(root**2)
    mean = jnp.where(has_offset, jnp.sum(root**2 * values) / root_norm, 0)
    y_mean = jnp.where(has_offset, jnp.sum(root**2 * y) / root_norm, 0)
    centred, aim = root * (values - mean), root * (y - y_mean)
    spread = jnp.sum(centred**2)
    # Values that differ only by rounding are a constant, and must not be scaled up into a fit.
    varies = spread > (16 * jnp.finfo(values.dtype).eps * mean) ** 2 * root_norm
    scale = jnp.where(has_scale, jnp.where(varies, jnp.sum(centred * aim) / spread, 0), 1)
    residual = scale * centred - aim
    loss = jnp.where(has_scale & ~jnp.isfinite(spread), jnp.inf, jnp.sum(residual**2))
    offset_column = jnp.where(has_offset, root / jnp.sqrt(root_norm), 0)
    scale_column = jnp.where(has_scale & varies, centred / jnp.sqrt(spread), 0)
    columns = jnp.stack([offset_column, scale_column])
    return Outcome(loss, scale, y_mean - scale * mean, root, residual, columns)


def _linearise(
    prediction: jax.Array, y: jax.Array, root: jax.Array, objective: Objective
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The loss of a prediction, with the `root` and `residual` of least squares about it."""
    error, delta = prediction - y, jnp.asarray(objective.huber_delta, y.dtype)
    size = jnp.abs(error)

    def absolute() -> tuple[jax.Array, ...]:
        # This loss has no curvature; rows that are very close count as a little less so.
        curvature = 1 / jnp.maximum(size, 1e-30 + 1e-4 * jnp.sum(root**2 * size))
        return size, error * curvature, curvature

    def huber() -> tuple[jax.Array, ...]:
        curvature = delta / jnp.maximum(size, delta)
        loss = jnp.where(size <= delta, error**2 / 2, delta * (size - delta / 2))
        return loss, error * curvature, curvature

    def logistic() -> tuple[jax.Array, ...]:
        chance = jax.nn.sigmoid(prediction)
        loss = jax.nn.softplus(prediction) - y * prediction
        return loss, chance - y, jnp.maximum(chance * (1 - chance), 1e-6)

    branch = jnp.where(objective.loss == LOGISTIC, 2, jnp.where(objective.loss == HUBER, 1, 0))
    if custom := CUSTOM.get():
        terms = custom(prediction, y, 1e-30 + 1e-4 * jnp.sum(root**2 * size))
        loss, derivative, curvature = (jnp.where(root > 0, term, 1) for term in terms)
    elif maths.on_cpu():
        loss, derivative, curvature = lax.switch(branch, [absolute, huber, logistic])
    else:
        loss, derivative, curvature = maths.select(branch, [absolute(), huber(), logistic()])
    half_root = jnp.sqrt(curvature / 2)
    return jnp.sum(root**2 * loss), root * half_root, root * derivative / (2 * half_root)
