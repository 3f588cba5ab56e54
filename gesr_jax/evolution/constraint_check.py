"""Keeps out of the archive the children that break a limit, a shape or the template.

Only those that would enter it are looked at. The host checks each formula again as it is reported,
since a data transform is not in the program. Axes: I islands, V checked, N = I * V, L slots.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gesr_jax.evolution import holes
from gesr_jax.evolution.archive import Archive, Parents, would_enter
from gesr_jax.evolution.compilation import phase
from gesr_jax.kernels.contract import Backend, Fit
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population, arities, subtree_ends
from gesr_jax.problem.knowledge.constraints import Limits, same_operator
from gesr_jax.problem.knowledge.template import Template

CHECKED_SHARE, LEAST_CHECKED = 8, 64  # one child in so many
SLACK = 1e-5  # of a value's size, for float32


class ConstraintData(NamedTuple):
    """One island's. Stacked, every field has islands as its first axis."""

    relaxed: Any  # [] bool: true where every child passes
    max_depth: Any  # [], less the nodes of the island's scale and offset
    sees_columns: Any  # [] bool: false where its variables are dimensionless groups
    probes: Any = None  # [D, R], or None without a shape
    gain: Any = None  # [R]: prediction * gain + bias is the target, in a unit near its size
    bias: Any = None  # [R]
    bounds: Any = None  # [2]
    directions: Any = None  # [R - 1]


@phase("select")
def check_constraints(
    backend: Backend,
    limits: Limits | None,
    template: Template | None,
    archive: Archive,
    children: Population,
    fit: Fit,
    parents: Parents,
    checks: ConstraintData,
) -> Fit:
    islands, count, slots = children.tokens.shape
    loss = fit.loss.reshape(islands, count)
    for column in limits.required if limits else ():
        # Such a child may yet be a step on the way, so it only ranks behind all that have it.
        is_absent = ~jnp.any(children.tokens == op.FIRST_VARIABLE + column, axis=-1)
        loss += is_absent & checks.sees_columns[:, None]
    claims = would_enter(archive, children.tokens, fit._replace(loss=loss), parents)
    room = min(count, max(count // CHECKED_SHARE, LEAST_CHECKED))
    rank = jnp.where(claims, jnp.cumsum(claims, axis=1, dtype=jnp.int32) - 1, room)
    island, child = np.indices((islands, count), np.int32)
    chosen = jnp.zeros((islands, room), jnp.int32).at[island, rank].set(child, mode="drop")
    flat = (chosen + count * island[:, :1]).reshape(-1)

    tokens, passes = children.tokens.reshape(-1, slots)[flat], jnp.ones(len(flat), bool)
    if limits:
        passes &= _within_limits(limits, tokens, jnp.repeat(checks.max_depth, room))
    if template:
        passes &= holes.located(template, tokens)[1]
    if checks.probes is not None:
        chosen_fit = jax.tree.map(lambda part: part[flat], fit)
        passes &= _within_shape(backend, tokens, chosen_fit, checks)
    verdicts = jnp.pad(passes.reshape(islands, room), ((0, 0), (0, 1)))
    is_kept = verdicts[island, jnp.minimum(rank, room)]
    unchecked, loss = fit.loss.reshape(loss.shape), jnp.where(is_kept, loss, jnp.inf)
    return fit._replace(loss=jnp.where(checks.relaxed[:, None], unchecked, loss).reshape(-1))


def _within_limits(limits: Limits, tokens: jax.Array, max_depth: jax.Array) -> jax.Array:
    slots, arity = tokens.shape[1], arities(tokens)
    slot, ends = np.arange(slots, dtype=np.int32)[None], subtree_ends(tokens)
    first = jnp.broadcast_to(jnp.minimum(slot + 1, slots - 1), tokens.shape)
    last = jnp.where(arity == 2, jnp.minimum(jnp.roll(ends, -1, axis=1), slots - 1), first)

    def at(array: jax.Array, index: jax.Array) -> jax.Array:
        return jnp.take_along_axis(array, index, axis=1, mode="promise_in_bounds")

    broken = jnp.zeros(tokens.shape, bool)
    for token, side, most in limits.arguments:
        argument = last if side else first
        broken |= (tokens == token) & (at(ends, argument) - argument > most)
    costs = sum(((cost - 1) * (tokens == token) for token, cost in limits.costs), tokens != op.PAD)

    # Each count is the most on a way down from a node: of nodes, added numbers, or an operator.
    is_number = (tokens == op.CONSTANT) | (tokens == op.FROZEN)
    is_sum, beside_number = (tokens == op.ADD.token) | (tokens == op.SUB.token), at(is_number, last)
    is_linear = is_sum | ((tokens == op.DIV.token) & beside_number)
    beside_number |= at(is_number, first)
    is_linear |= (tokens == op.MUL.token) & beside_number
    inners = sorted({inner for _, inner, _ in limits.nesting})
    is_inner = [same_operator(tokens) == inner for inner in inners]
    marks = [tokens != op.PAD, is_sum & beside_number, *is_inner]
    passes = [arity > 0, is_linear, *[arity > 0] * len(inners)]
    marked, passing = (jnp.stack(part, axis=-1).astype(jnp.int32) for part in (marks, passes))
    programs = np.arange(len(tokens), dtype=np.int32)

    def count_at(done: jax.Array, counts: jax.Array) -> jax.Array:
        here = slots - 1 - done
        below = jnp.maximum(counts[programs, first[:, here]], counts[programs, last[:, here]])
        return counts.at[:, here].set(marked[:, here] + passing[:, here] * below)

    counts = lax.fori_loop(0, slots, count_at, jnp.zeros_like(marked))
    for outer, inner, most in limits.nesting:
        kind = 2 + inners.index(inner)
        broken |= (tokens == outer) & (counts[..., kind] - marked[..., kind] > most)
    has_offset = (counts[:, 0, 1] > 0) & (not limits.offset)
    is_small = (counts[:, 0, 0] <= max_depth) & (jnp.sum(costs, axis=1) <= limits.max_cost)
    return is_small & ~has_offset & ~broken.any(axis=1)


def _within_shape(
    backend: Backend, tokens: jax.Array, fit: Fit, checks: ConstraintData
) -> jax.Array:
    islands = len(checks.gain)
    dataset = np.repeat(np.arange(islands, dtype=np.int32), len(tokens) // islands)
    values = backend.evaluate(Population(tokens, fit.constants), checks.probes, dataset)
    values = values * fit.scale[:, None] + fit.offset[:, None]
    values = values.reshape(islands, -1, values.shape[1])
    values = values * checks.gain[:, None] + checks.bias[:, None]
    slack = SLACK * (1 + jnp.abs(values))
    lower, upper = (bound[:, None, None] for bound in checks.bounds.T)
    is_inside = (values >= lower - slack) & (values <= upper + slack) & jnp.isfinite(values)
    is_in_order = checks.directions[:, None] * jnp.diff(values) >= -slack[..., 1:]
    is_unchecked = checks.gain[:, None] == 0  # a probe on which the island's groups are undefined
    is_in_order |= is_unchecked[..., 1:] | is_unchecked[..., :-1]
    return ((is_inside | is_unchecked).all(axis=-1) & is_in_order.all(axis=-1)).reshape(-1)
