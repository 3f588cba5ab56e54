"""Programs travel round a ring of devices, from each island to its like on the next device.

Islands see the table through different transforms, so their losses do not compare. Migrants
therefore arrive as children, and are fitted and selected like any other.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gesr_jax.evolution import variation
from gesr_jax.evolution.archive import Parents
from gesr_jax.evolution.devices import AXIS
from gesr_jax.language import operators as op
from gesr_jax.problem.measures import NODE_PRICE

PERIOD = 16  # generations
MIGRANTS = 2  # an island


def with_migrants(
    parents: Parents, genes: jax.Array, max_size: jax.Array, last_variable: jax.Array
) -> jax.Array:
    """The children `genes` [I, C, L], of which migrants replace the last few.

    Only every second island takes any, so that a device keeps finding things its own way. None
    takes a program with a column that its data lacks, as a reduced table has fewer.
    """
    cost = jnp.log(parents.loss) + NODE_PRICE * parents.size
    best = jnp.argsort(cost, axis=1)[:, :MIGRANTS, None]
    leaving = jnp.take_along_axis(variation.pack(*parents.programs), best, axis=1)
    count = lax.axis_size(AXIS)
    ring = [(device, (device + 1) % count) for device in range(count)]
    arriving = lax.ppermute(leaving, AXIS, ring)
    size = jnp.sum(arriving != op.PAD, axis=-1)
    is_open = (np.arange(len(genes)) % 2 == 0)[:, None]
    is_known = variation.unpack(arriving).tokens.max(axis=-1) <= last_variable[:, None]
    is_taken = is_open & is_known & (size > 0) & (size <= max_size[:, None])
    last_children = jnp.where(is_taken[..., None], arriving, genes[:, -MIGRANTS:])
    return genes.at[:, -MIGRANTS:].set(last_children)
