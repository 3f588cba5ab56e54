"""Backends with custom operators or a custom loss."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

from gesr_jax.kernels import losses, portable, subroutines
from gesr_jax.kernels.contract import Backend
from gesr_jax.kernels.native import Kernel
from gesr_jax.language import operators as op


def extend(
    backend: Any, operators: tuple[op.Primitive, ...], loss: Callable[..., Any] | None, dtype: Any
) -> Backend:
    """`loss` is like `losses.CUSTOM`, and replaces whichever an objective names.

    Raises:
        Untranslatable: If the backend is a compiled kernel, and cannot run one of the functions.
    """
    if not (operators or loss):
        return backend
    if isinstance(backend, Kernel):
        translated = subroutines.translate(operators, loss, dtype)
        return cast(Backend, dataclasses.replace(backend, subroutines=translated))
    return cast(Backend, Extended(operators, loss))


@dataclasses.dataclass(frozen=True)
class Extended:
    """The JAX machine, which runs any JAX function."""

    operators: tuple[op.Primitive, ...]
    loss: Callable[..., Any] | None
    NAME: str = portable.NAME

    def _extended(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        before = losses.CUSTOM.set(self.loss)
        try:
            with op.using(operator.token for operator in self.operators):
                return function(*arguments, **options)
        finally:
            losses.CUSTOM.reset(before)

    evaluate = functools.partialmethod(_extended, portable.evaluate)
    score = functools.partialmethod(_extended, portable.score)
    fit = functools.partialmethod(_extended, portable.fit)
