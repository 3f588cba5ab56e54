"""Formulas as functions of their constants, in an array library that can differentiate them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node


def evaluate(xp: Any, tree: Node, free: Iterable[Any], X: Any, number: Callable[..., Any]) -> Any:
    """On `X` [..., features], with the `free` values in the tree's free leaves, from the left."""
    remaining = iter(free)

    def visit(node: Node) -> Any:
        if node.children:
            return op.BY_TOKEN[node.token].apply(xp, *map(visit, node.children))
        if node.is_number:
            return number(next(remaining) if node.token == op.CONSTANT else node.value)
        return X[..., node.column]

    return xp.broadcast_to(visit(tree), X.shape[:-1])


def check_width(X: Any, columns: Sequence[str]) -> None:
    if X.ndim == 0 or X.shape[-1] != len(columns):
        raise ValueError(
            f"X must be [rows, {len(columns)}], with the columns {', '.join(columns):.300}; got "
            f"{tuple(X.shape)}. formula.encode(table) gives that."
        )


def jax_function(tree: Node, labels: list[str], columns: Sequence[str]) -> Callable[..., Any]:
    import jax.numpy as jnp

    def formula(constants: Any, X: Any) -> Any:
        X = jnp.asarray(X, float)
        check_width(X, columns)
        free = (constants[label] for label in labels)
        return evaluate(jnp, tree, free, X, lambda number: jnp.asarray(number, X.dtype))

    return formula
