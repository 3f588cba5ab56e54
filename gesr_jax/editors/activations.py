"""What passes between the networks, with the axes of `models.py`. It needs no Flax."""

from typing import NamedTuple

import jax

NEVER = -1e9  # the logit of what cannot be chosen


class DataTokens(NamedTuple):
    """The first COLUMNS stand for the visible columns."""

    tokens: jax.Array  # [..., K, d]
    present: jax.Array  # [..., K] bool


class ParentEncoding(NamedTuple):
    """What one pass of the mutation editor gives."""

    nodes: jax.Array  # [G, L, d]
    keys: jax.Array  # [G, L, C, 2 * KEY_WIDTH]: each column, as seen from each node
    places: jax.Array  # [G, L, 2]: logits of where to edit, so as to keep the size or to grow


class DecoderState(NamedTuple):
    """The state of a span that is being written."""

    state: jax.Array  # [d]
    context: jax.Array  # [2d]: of the node that the span replaces
    keys: jax.Array  # [C, 2 * KEY_WIDTH]
    uses: jax.Array  # [C]: how often each column has been written
