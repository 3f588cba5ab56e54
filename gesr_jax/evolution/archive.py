"""Each island's best program of every size and shape (MAP-Elites).

Axes: I islands, L sizes (as many as token slots), K shapes, C children an island.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.evolution.draws import Draws, pick
from gesr_jax.kernels.contract import Fit
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population, is_among

SHAPES = 16
LOSS_FLOOR = 1e-13  # of the target's variance; float32 cannot rank what lies below
SAME_LOSS = 0.005  # a child this close to its parent is only a longer form of it
SMALL_SIZE, LARGE_SIZE = 6, 15  # parents come mostly from between these, unless told otherwise
FRONT_MARGIN, OFF_FRONT = 0.9, 0.3  # a size that does not beat smaller ones by this breeds so often
# Where an island refines, a size that trails by this log loss and these nodes breeds e times less.
SLACK, SLACK_NODES = 0.02, 2
LEAST_GAIN, MOST_GAIN = 0.01, 1  # in log loss; less may be only a refit, and more is rare luck
ENTRY_CHANCE = 0.4  # of each shape, in the tournament for a parent


class Archive(NamedTuple):
    tokens: jax.Array  # [I, L, K, L] int32
    constants: jax.Array  # [I, L, K, L] float32
    linear_scaling: jax.Array  # [I, L, K, 2] float32: scale and offset
    loss: jax.Array  # [I, L, K] float32, over the target's variance; +inf in an empty cell


class Parents(NamedTuple):
    programs: Population  # [I, M, L]
    loss: jax.Array  # [I, M]; +inf where an island had no program to give
    size: jax.Array  # [I, M]


def empty_archive(islands: int, slots: int) -> Any:
    """An `Archive` of NumPy arrays."""
    cells = (islands, slots, SHAPES)
    tokens, constants = np.zeros((*cells, slots), np.int32), np.zeros((*cells, slots), np.float32)
    linear_scaling, loss = np.zeros((*cells, 2), np.float32), np.full(cells, np.inf, np.float32)
    return Archive._make((tokens, constants, linear_scaling, loss))


def choose_parents(
    draws: Draws,
    archive: Archive,
    count: int,
    node_price: jax.Array | None = None,
    large_size: jax.Array | float = LARGE_SIZE,
) -> Parents:
    """Draws a size, favouring small ones and the front, then holds a tournament of its shapes.

    An island with a `node_price` [I] favours the sizes whose loss best pays for their nodes.
    """
    islands, slots, _ = archive.loss.shape
    best, size = archive.loss.min(axis=-1), np.arange(1, slots + 1, dtype=np.float32)
    is_smaller = (size[None] < size[:, None])[None]
    on_front = best < FRONT_MARGIN * jnp.where(is_smaller, best[:, None, :], jnp.inf).min(axis=-1)
    prior = np.minimum(size / SMALL_SIZE, 1) / (1 + (size / large_size) ** 4)
    weight = jnp.where(best < jnp.inf, jnp.where(on_front, 1, OFF_FRONT) * prior[None], 0)
    if node_price is not None:
        price = node_price[:, None]
        score = jnp.log(jnp.minimum(best, 1e30)) + price * size[None]
        behind = (score - score.min(axis=1, keepdims=True)) / (SLACK + SLACK_NODES * price)
        weight = jnp.where((price > 0) & (best < jnp.inf), jnp.exp(-behind), weight)
    below = jnp.where(is_smaller, weight[:, None, :], 0).sum(axis=-1)
    points = draws.uniform((islands, count)) * weight.sum(axis=1, keepdims=True)
    row = jnp.sum(below[:, None, 1:] < points[..., None], axis=-1, dtype=jnp.int32)
    row += np.arange(islands, dtype=np.int32)[:, None] * slots

    losses = pick(archive.loss.reshape(-1, SHAPES), row)
    # A few shapes enter each tournament. If none of them is filled, a random filled one wins.
    luck = draws.uniform(losses.shape)
    rating = jnp.where(luck < ENTRY_CHANCE, jnp.minimum(losses, 1e30), 1e30 * (1 + luck))
    cell = row * SHAPES + jnp.argmin(jnp.where(losses < jnp.inf, rating, jnp.inf), axis=-1)
    loss = pick(archive.loss.reshape(-1), cell)
    tokens, constants = (pick(part.reshape(-1, slots), cell) for part in archive[:2])
    tokens = jnp.where((loss < jnp.inf)[..., None], tokens, op.PAD)
    return Parents(Population(tokens, constants), loss, row % slots + 1)


def admit(
    archive: Archive, tokens: jax.Array, cells: jax.Array, fit: Fit, parents: Parents
) -> Archive:
    """Puts children (`tokens` [I, C, L], `fit` flat) in their `cells`, if they beat the holders."""
    cell, loss = _claims(archive, cells, fit, parents)
    held = archive.loss.reshape(-1)
    best = held.at[cell].min(loss)
    # Of children that tie for a cell, the first wins, so the outcome never depends on threads.
    child = np.arange(len(cell), dtype=np.int32)
    wins = (loss == pick(best, cell)) & (loss < pick(held, cell))
    nobody = len(cell)
    winner = jnp.full(len(held), nobody, jnp.int32).at[cell].min(jnp.where(wins, child, nobody))
    target = jnp.where(pick(winner, cell) == child, cell, len(held))

    def put(old: jax.Array, new: jax.Array) -> jax.Array:
        flat = old.reshape(len(held), -1)
        return flat.at[target].set(new.reshape(len(cell), -1), mode="drop").reshape(old.shape)

    return Archive(
        put(archive.tokens, tokens),
        put(archive.constants, fit.constants),
        put(archive.linear_scaling, jnp.stack([fit.scale, fit.offset], axis=-1)),
        best.reshape(archive.loss.shape),
    )


def would_enter(archive: Archive, tokens: jax.Array, fit: Fit, parents: Parents) -> jax.Array:
    """[I, C]: whether `admit` would take each child, were it the only one."""
    cell, loss = _claims(archive, cells_of(tokens), fit, parents)
    return (loss < pick(archive.loss.reshape(-1), cell)).reshape(tokens.shape[:2])


def front_gains(archive: Archive, cells: jax.Array, fit: Fit) -> jax.Array:
    """[I, C]: by how much each child's log loss is below that of all programs up to its size."""
    slots = archive.loss.shape[1]
    is_no_larger = np.tri(slots, dtype=bool)[None]
    front = jnp.where(is_no_larger, archive.loss.min(axis=-1)[:, None], 1).min(axis=-1)
    loss = jnp.maximum(fit.loss.reshape(cells.shape), LOSS_FLOOR)
    gains = jnp.log(pick(front.reshape(-1), cells // SHAPES) / loss)
    return jnp.where(gains > LEAST_GAIN, jnp.minimum(gains, MOST_GAIN), 0)


def cells_of(tokens: jax.Array) -> jax.Array:
    """[I, C, L] -> [I, C]: each child's place in the flattened archive."""
    (islands, _, slots), (size, shape) = tokens.shape, _size_and_shape(tokens)
    row = jnp.arange(islands, dtype=np.int32)[:, None] * slots + jnp.maximum(size - 1, 0)
    return row * SHAPES + shape


def _claims(
    archive: Archive, cells: jax.Array, fit: Fit, parents: Parents
) -> tuple[jax.Array, jax.Array]:
    """Each child's cell, and the loss with which it competes there; both flat."""
    per_parent = cells.shape[1] // parents.loss.shape[1]
    size = cells // SHAPES % archive.loss.shape[1] + 1
    loss = jnp.maximum(fit.loss.reshape(cells.shape), LOSS_FLOOR)
    parent_size = jnp.repeat(parents.size, per_parent, axis=1)
    parent_loss = jnp.repeat(parents.loss, per_parent, axis=1)
    padded_parent = (size > parent_size) & (jnp.abs(loss - parent_loss) < SAME_LOSS * loss)
    return cells.reshape(-1), jnp.where(padded_parent, jnp.inf, loss).reshape(-1)


def _size_and_shape(tokens: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A shape is a count of constants and one of transcendental functions.

    Formulas rich in either approximate well, and would otherwise crowd out the plain ones.
    """
    plain = {o.token for o in op.OPERATORS if not o.is_transcendental} - {op.POW.token}
    is_function = is_among(tokens, {*np.flatnonzero(op.ARITY).tolist()} - plain)
    # One byte for each count, so that a single pass over the tokens gives them all.
    kinds = (tokens != op.PAD) + 256 * (tokens == op.CONSTANT) + 65536 * is_function
    counts = jnp.sum(kinds, axis=-1, dtype=jnp.int32)
    size, constants, functions = ((counts >> shift) & 255 for shift in (0, 8, 16))
    return size, jnp.minimum(functions, 3) * 4 + jnp.minimum(constants, 3)
