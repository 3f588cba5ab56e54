"""Custom JAX functions, as operators and on the host."""

import dataclasses
import functools
import inspect
import keyword
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.language import operators as op


@dataclasses.dataclass(frozen=True)
class Operator:
    """An operator of your own, for `operators=`.

    Attributes:
        name: An identifier, under which it is printed and saved.
        function: Of one or two JAX arrays, element by element, and differentiable.
    """

    name: str
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        name = self.name
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise ValueError(
                f"An operator's name must be an identifier, got {name!r}. "
                f"Pass gesr_jax.Operator('name', function)."
            )
        if name in op.CORE or name == "pi" or keyword.iskeyword(name):
            raise ValueError(f"The name {name!r} is taken. Give your operator another.")


def arity_of(operator: Operator) -> int:
    parameters = inspect.signature(operator.function).parameters.values()
    needed = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
    for arity in (1, 2) if needed == 0 else (needed,):
        if arity <= 2 and (reason := why_unusable(operator.function, arity)) is None:
            return arity
    cause = f"takes {needed} arguments" if needed > 2 else reason
    raise ValueError(
        f"The operator {operator.name!r} must be a JAX function of 1 or 2, but {cause}."
    )


def why_unusable(function: Callable[..., Any], arity: int) -> str | None:
    probe = jax.ShapeDtypeStruct((3, 5), jnp.float32)
    try:
        value, *_ = jax.eval_shape(functools.partial(_with_partials, function), *[probe] * arity)
    except Exception as error:  # whatever the user's function raises
        return f"tracing it gives {type(error).__name__}: {str(error).splitlines()[0]:.200}"
    return None if value.shape == probe.shape else "it does not give one value for each element"


def tokens_for(
    operators: Sequence[Operator], built_in: Collection[int] = ()
) -> tuple[op.CustomToken, ...]:
    """The lowest ids that the search's `built_in` operators leave free."""
    free = {arity: iter(sorted({*ids} - {*built_in})) for arity, ids in op.CUSTOM_IDS.items()}
    tokens = []
    for operator in operators:
        if (number := next(free[arity := arity_of(operator)], None)) is None:
            limit = len({*op.CUSTOM_IDS[arity]} - {*built_in})
            raise ValueError(f"The limit is {limit} operators of your own, of arity {arity}.")
        tokens.append(token_for(number, operator.name, operator.function, arity))
    return tuple(tokens)


@functools.lru_cache(maxsize=64)  # the same token again finds its code compiled
def token_for(number: int, name: str, function: Callable[..., Any], arity: int) -> op.CustomToken:
    def anywhere(compute: Callable[..., Any]) -> Callable[..., Any]:
        hosted = on_host(compute)
        return lambda xp, *arguments: (hosted if xp is np else compute)(*arguments)

    both = anywhere(functools.partial(_with_partials, function))
    token = op.CustomToken(number)
    token.recipe = token_for, (number, name, function, arity)
    token.operator = op.Primitive(
        token,
        name,
        arity,
        anywhere(lambda *arguments: function(*arguments).astype(arguments[0].dtype)),
        lambda xp, _, *arguments: both(xp, *arguments)[1:],
        lambda sp, *arguments: sp.Function(name)(*arguments),
    )
    return token


def _with_partials(function: Callable[..., Any], *arguments: jax.Array) -> tuple[jax.Array, ...]:
    value, pull = jax.vjp(lambda *inputs: function(*inputs).astype(arguments[0].dtype), *arguments)
    return value, *pull(jnp.ones_like(value))


def on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """For NumPy's float64. Lengths are rounded up, so that few have to be compiled."""
    compiled = jax.jit(function)

    def hosted(*arguments: Any) -> Any:
        shape = np.broadcast_shapes(*map(np.shape, arguments))
        count = int(np.prod(shape))
        padded = np.ones((len(arguments), max(256, 1 << (count - 1).bit_length())))
        padded[:, :count] = [np.broadcast_to(argument, shape).ravel() for argument in arguments]
        with jax.enable_x64(True), jax.default_device("cpu"):
            outputs = compiled(*padded)
        return jax.tree.map(lambda flat: np.array(np.asarray(flat)[:count]).reshape(shape), outputs)

    return hosted
