"""Keeps random edits inside the holes of a template, and to the columns that each may use."""

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.evolution.draws import Draws, pick
from gesr_jax.evolution.variation import Span
from gesr_jax.language import operators as op
from gesr_jax.language.parsing import HOLE
from gesr_jax.language.population import subtree_ends
from gesr_jax.language.tree import Node
from gesr_jax.problem.knowledge.template import Template

ROOT_WEIGHT = 3  # how many slots a hole's root counts for, when an edit's place is drawn


def located(template: Template, tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For programs [N, L]: the hole of each slot, or -1, and whether each has the form."""
    ends, slot = subtree_ends(tokens), np.arange(tokens.shape[1], dtype=np.int32)[None]
    place, has_form = jnp.zeros((len(tokens), 1), jnp.int32), jnp.ones((len(tokens), 1), bool)
    hole_of, count = jnp.full(tokens.shape, -1, jnp.int32), 0
    pending: list[Node] = [template.tree]
    while pending:
        if (form := pending.pop()).token == HOLE:
            end = jnp.take_along_axis(ends, place, axis=1, mode="clip")
            is_inside = (slot >= place) & (slot < end)
            is_listed = sum(tokens == column.token for column in form.children)
            is_allowed = is_listed + (tokens < op.FIRST_VARIABLE)
            has_form &= jnp.all(~is_inside | (is_allowed > 0), axis=1, keepdims=True)
            hole_of, count, place = jnp.where(is_inside, count, hole_of), count + 1, end
        else:
            has_form &= jnp.take_along_axis(tokens, place, axis=1, mode="clip") == form.token
            place += 1
            pending += reversed(form.children)
    return hole_of, has_form[:, 0]


def places(
    draws: Draws, template: Template, per_parent: int, tokens: jax.Array
) -> tuple[jax.Array, ...]:
    """For parents [I, M, L]: where each child [I, C] is edited, and in which hole."""
    islands, count, slots = tokens.shape
    hole_of = located(template, tokens.reshape(-1, slots))[0]
    is_root = hole_of != jnp.roll(hole_of, 1, axis=1)
    weights = (hole_of >= 0) * jnp.where(is_root, ROOT_WEIGHT, 1)
    running = jnp.cumsum(weights, axis=1, dtype=jnp.int32)
    points = draws.below(running[:, -1:], (islands * count, per_parent))
    place = jnp.sum(running[:, None] <= points[..., None], axis=-1, dtype=jnp.int32)
    place = jnp.minimum(place, slots - 1)
    hole = jnp.maximum(jnp.take_along_axis(hole_of, place, axis=1), 0)
    return place.reshape(islands, -1), hole.reshape(islands, -1)


def confine(template: Template, genes: jax.Array, spans: Span, hole: jax.Array) -> jax.Array:
    """The children [I, C, L], with a column that their edit's hole may not use replaced."""
    table = np.tile(np.arange(op.VOCABULARY, dtype=np.uint32), (len(template.holes()), 1))
    for row, form in zip(table, template.holes(), strict=True):
        allowed = [child.token for child in form.children]
        row[op.FIRST_VARIABLE :] = np.resize(allowed, op.MAX_COLUMNS)
        row[allowed] = allowed
    slot = np.arange(genes.shape[-1], dtype=np.int32)[None, None]
    start, end = spans.length[0, ..., None], spans.length[:-1].sum(axis=0)[..., None]
    is_new = (slot >= start) & (slot < end)
    token = jnp.minimum(genes, op.VOCABULARY - 1).astype(jnp.int32)
    renamed = pick(jnp.asarray(table.ravel()), hole[..., None] * op.VOCABULARY + token)
    return jnp.where(is_new & (genes < op.VOCABULARY), renamed, genes)
