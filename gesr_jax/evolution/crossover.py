"""Plain subtree crossover at given places. Axes: P pairs, K children a pair, L slots."""

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.population import Population, lengths, subtree_ends


def subtree_sizes(tokens: jax.Array) -> jax.Array:
    """[..., L] -> [..., L]: the nodes of the subtree at each slot; 0 in the padding."""
    slots = tokens.shape[-1]
    sizes = subtree_ends(tokens.reshape(-1, slots)) - np.arange(slots, dtype=np.int32)[None]
    return jnp.where(tokens == op.PAD, 0, sizes.reshape(tokens.shape))


def grafted(
    hosts: Population, donors: Population, places: jax.Array, sources: jax.Array
) -> Population:
    """[P, K, L]: each host, with its subtree at `places` [P, K] replaced by the donor's at
    `sources`. A child that would not fit in L slots is blank."""
    slots = hosts.tokens.shape[-1]
    sizes = subtree_sizes(jnp.stack([hosts.tokens, donors.tokens]))
    removed, added = taken(sizes[0], places)[..., None], taken(sizes[1], sources)[..., None]
    slot, place = np.arange(slots, dtype=np.int32)[None, None], places[..., None]
    length = lengths(hosts.tokens)[:, None, None] + added - removed
    in_donor = slots + sources[..., None] + slot - place
    index = jnp.where(slot < place + added, in_donor, slot - added + removed)
    index = jnp.where(slot < place, slot, index)
    is_filled = (slot < length) & (length <= slots)

    def copied(host: jax.Array, other: jax.Array) -> jax.Array:
        return jnp.where(is_filled, taken(jnp.concatenate([host, other], axis=1), index), 0)

    return jax.tree.map(copied, hosts, donors)


def taken(rows: jax.Array, index: jax.Array) -> jax.Array:
    """`rows[p, index[p]]` for each p: [P, N, ...] and [P, ...]. Indices are clipped."""
    get = jax.vmap(lambda row, at: row.at[at].get(mode="clip", wrap_negative_indices=False))
    return get(rows, index)
