"""Rao's score test: what a term would gain at a place in a formula, without fitting the child.

To first order, adding `k*term` to a subtree moves the formula by `k * term * sensitivity`. So the
best `k`, and the loss that is left, follow from one linear regression of the residuals. For all
terms and places at once, that is a matrix product.
Axes: I islands, G parents each, M places each, F constants, T terms, R rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gesr_jax.editors.hints import dot, finite

# The edits of a subtree S, in the order of `Insertions`' third axis.
KINDS = ("S + k*T", "S*(1 + k*T)", "k*T", "S*k*T")
INDEX_BITS = 12  # the lowest of a loss give way to the term's index, so that a minimum finds both
RESOLVED = 1e-4  # the least share of a sum of squares that float32 leaves after a subtraction
DEPENDENT = 1e-5  # a vector with less of its square outside a basis adds nothing to it


class ParentValues(NamedTuple):
    """Of parents whose values f are compared with the target as `a*f + b`."""

    values: jax.Array  # [I, G, 1, R]
    subtrees: jax.Array  # [I, G, M, R]: the values at each place
    scalings: jax.Array  # [I, G, M, R]: the derivatives of f by a factor on each of those
    jacobian: jax.Array  # [I, G, F, R]: by the constants, in any scale; 0 where there are fewer


class Insertions(NamedTuple):
    """The best term for each kind of edit and each place. Every field is [I, G, KINDS, M]."""

    loss: jax.Array  # as predicted, times the term's penalty; in a unit of each parent's own
    term: jax.Array
    coefficient: jax.Array


def best_insertions(
    parents: ParentValues,
    terms: jax.Array,
    penalties: tuple[jax.Array, jax.Array],
    target: jax.Array,
    weights: jax.Array,
) -> Insertions:
    """For `terms` [I, T, R] and each island's `target` and `weights` [I, R].

    `penalties` [I, G, T] multiply the losses: of the edits that keep a subtree, and of the others.
    """
    is_used = weights[:, None] > 0
    terms = jnp.where(is_used, terms, 0)
    is_defined = jnp.all(jnp.abs(terms) < 1e30, axis=-1, keepdims=True)
    terms, term_peaks = lax.optimization_barrier(_over_peak(jnp.where(is_defined, terms, 0)))

    root = jnp.sqrt(weights / weights.sum(axis=-1, keepdims=True))[:, None, None]
    parents = jax.tree.map(lambda array: finite(array * is_used[:, None]), parents)
    (values, peak), y = _over_peak(parents.values), _over_peak(target[:, None, None])[0]
    centred = root * (values - dot(root**2, values))
    slope = dot(centred, root * y) / (dot(centred, centred) + 1e-30)
    residual = root * (y - dot(root**2, y)) - slope * centred
    shares = finite(root * slope * parents.scalings / peak)  # of each subtree in the prediction
    sensitivities = jnp.concatenate([finite(shares / parents.subtrees), shares], axis=2)

    # A child's constants are fitted again, so what they can explain by themselves does not count.
    by_constants = jnp.split(root * parents.jacobian, parents.jacobian.shape[2], axis=2)
    refitted = [root, slope * centred, *by_constants]
    kept = _regressed(residual, sensitivities, refitted, terms, penalties[0])

    # Which constants outlast a subtree's removal is not known, so only a and b are refitted.
    rest = root * slope * values - shares
    rest = jnp.where(dot(rest, rest) > DEPENDENT * dot(shares, shares), rest, 0)
    without, rest = (jnp.tile(array, (1, 1, 2, 1)) for array in (residual + shares, rest))
    replaced = _regressed(without, sensitivities, [root, rest], terms, penalties[1])

    shape = (*shares.shape[:2], len(KINDS), -1)
    both = jax.tree.map(lambda *parts: jnp.stack(parts, axis=2).reshape(shape), kept, replaced)
    peaks = _of_terms(term_peaks, both.term)[..., 0]
    return both._replace(coefficient=finite(both.coefficient / peaks))


def _regressed(
    residual: jax.Array,
    sensitivities: jax.Array,
    refitted: Sequence[jax.Array],
    terms: jax.Array,
    penalties: jax.Array,
) -> Insertions:
    """[I, G, M]: the term whose product with each sensitivity best explains `residual`.

    The first two of `refitted` are the derivatives by b, and by a factor on a.
    """
    basis, (sensitivities, peaks) = _orthonormal(refitted), _over_peak(sensitivities)
    target = _outside(residual, basis)
    loss = dot(target, target) + 1e-30
    vectors = [sensitivities * vector for vector in (target * lax.rsqrt(loss), *basis)]
    gains, *inside = _with_terms(lax.optimization_barrier(jnp.stack(vectors, axis=1)), terms)
    (total,) = _with_terms(sensitivities[:, None] ** 2, terms**2)
    outside = jnp.maximum(total - sum(part**2 for part in inside), 0) + RESOLVED * total + 1e-25
    left = jnp.maximum(1 - gains**2 / outside, RESOLVED) * penalties[:, :, None]

    # Positive floats sort as their bits do, and a plain minimum is much faster than argmin.
    index = lax.broadcasted_iota(jnp.int32, left.shape, left.ndim - 1)
    bits = lax.bitcast_convert_type(left, jnp.int32)
    best = jnp.min(bits >> INDEX_BITS << INDEX_BITS | index, -1)
    term = best % (1 << INDEX_BITS)
    moves = sensitivities * _of_terms(terms, term)
    chosen = _outside(moves, basis)
    coefficient = dot(chosen, target) / (dot(chosen, chosen) + 1e-30)
    # The term stands inside a*f, so where a changes beside it, its own coefficient must make up.
    change = dot(residual - coefficient * moves, basis[1]) / dot(refitted[1], basis[1])
    coefficient /= peaks * (1 + finite(change))
    least = lax.bitcast_convert_type(best, jnp.float32) * loss[..., 0]
    return Insertions(least, term, coefficient[..., 0])


def _with_terms(vectors: jax.Array, terms: jax.Array) -> list[jax.Array]:
    """[I, K, G, M, R] -> K inner products [I, G, M, T]."""
    flat = vectors.reshape(len(vectors), -1, vectors.shape[-1])
    # Small differences of these are taken, which TF32 or bfloat16 would turn into noise.
    products = jnp.einsum("ivr,itr->ivt", flat, terms, precision=lax.Precision.HIGHEST)
    products = products.reshape(*vectors.shape[:-1], -1)
    return [products[:, k] for k in range(products.shape[1])]


def _of_terms(array: jax.Array, term: jax.Array) -> jax.Array:
    """The rows of [I, T, ...] at `term` [I, ...]."""
    island = np.arange(len(array), dtype=np.int32).reshape(-1, *[1] * (term.ndim - 1))
    return array.at[island, term].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _orthonormal(vectors: Sequence[jax.Array]) -> list[jax.Array]:
    """By Gram-Schmidt. A vector that depends on those before it becomes 0."""
    basis: list[jax.Array] = []
    for vector in vectors:
        scaled = _over_peak(vector)[0]
        new = _outside(scaled, basis)
        square = dot(new, new)
        is_new = square > DEPENDENT * dot(scaled, scaled)
        basis.append(lax.optimization_barrier(jnp.where(is_new, new * lax.rsqrt(square), 0)))
    return basis


def _outside(vector: jax.Array, basis: Sequence[jax.Array]) -> jax.Array:
    for axis in basis:
        vector = vector - dot(axis, vector) * axis
    return vector


def _over_peak(vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Scaled so that their squares neither overflow nor vanish, and the scales."""
    peaks = jnp.max(jnp.abs(vectors), axis=-1, keepdims=True) + 1e-30
    return vectors / peaks, peaks
