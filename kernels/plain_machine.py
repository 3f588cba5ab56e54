"""The stack machine as `vmap(scan(switch))`: the baseline of the benchmarks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gesr_jax.language import operators as op
from gesr_jax.language.population import Population


def evaluate(population: Population, columns: jax.Array, operators: tuple[op.Primitive, ...]):
    """[P, N] on `columns` [D, N]. It pays for each of the `operators` at every slot."""
    kinds = np.zeros(op.VOCABULARY, np.int32)
    kinds[[operator.token for operator in operators]] = 1 + np.arange(len(operators))

    def branch(operator: op.Primitive):
        return lambda leaf, *top: operator.apply(jnp, *top[: operator.arity])

    def step(state, slot):
        (stack, depth), (token, constant) = state, slot
        is_variable = token >= op.FIRST_VARIABLE
        leaf = jnp.where(is_variable, columns[jnp.maximum(token - op.FIRST_VARIABLE, 0)], constant)
        branches = [lambda leaf, *_: leaf, *map(branch, operators)]
        value = lax.switch(
            jnp.asarray(kinds)[token], branches, leaf, stack[depth - 1], stack[depth - 2]
        )
        place = depth - jnp.asarray(op.ARITY)[token]
        return (stack.at[place].set(value), place + (token != op.PAD)), None

    def run(tokens: jax.Array, constants: jax.Array) -> jax.Array:
        stack = jnp.zeros((len(tokens) // 2 + 1, columns.shape[1]), columns.dtype)
        return lax.scan(step, (stack, 0), (tokens, constants), reverse=True)[0][0][0]

    return jax.vmap(run)(*population)
