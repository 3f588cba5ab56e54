"""`jax.numpy`, but with a sine and cosine that a CPU can vectorise; XLA's call the C library.

The reduction and the polynomial are those of kernels/src/maths.h.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

MAX_ANGLE = 2e4  # the reduction is exact up to here
PI_PARTS = list(map(float.fromhex, ("1.92p+1", "1.fb4p-11", "1.444p-23", "1.68c234p-38")))
TAIL = (2.63428251e-06, -0.000198225927, 0.00833324064, -0.166666657)


def __getattr__(name: str) -> Any:
    return getattr(jnp, name)


def default_platform() -> str:
    """Where JAX puts new arrays, which `jax.default_device` may have changed."""
    device = jax.config.values["jax_default_device"]
    return getattr(device, "platform", device) or jax.default_backend()


def on_cpu() -> bool:
    return default_platform() == "cpu"


def select(index: jax.Array, cases: Iterable[Sequence[jax.Array]]) -> list[jax.Array]:
    """A `lax.switch` over results that are all computed. A NaN in the others does no harm."""
    results = zip(*cases, strict=True)
    return [lax.select_n(jnp.broadcast_to(index, arrays[0].shape), *arrays) for arrays in results]


def sin(x: jax.Array) -> jax.Array:
    return _sine(x, 0.0, jnp.sin)


def cos(x: jax.Array) -> jax.Array:
    return _sine(x, 0.5, jnp.cos)


def _sine(x: jax.Array, lead: float, exact: Any) -> jax.Array:
    """sin(x + lead * pi)."""
    if x.dtype != jnp.float32 or not on_cpu():
        return exact(x)
    turns, angle = jnp.floor(x * (1 / np.pi) + (lead + 0.5)), x
    for part in PI_PARTS:
        angle -= (turns - lead) * part
    angle = jnp.where(turns.astype(jnp.int32) & 1 > 0, -angle, angle)
    square, tail = angle * angle, jnp.float32(TAIL[0])
    for coefficient in TAIL[1:]:
        tail = tail * square + coefficient
    near, is_far = tail * (square * angle) + angle, jnp.abs(x) > MAX_ANGLE
    return lax.cond(is_far.any(), lambda: jnp.where(is_far, exact(x), near), lambda: near)
