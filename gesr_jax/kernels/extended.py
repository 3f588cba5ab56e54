"""The JAX machine with custom operators or a custom loss, which no compiled kernel can run."""

import dataclasses
from collections.abc import Callable
from typing import Any

from gesr_jax.kernels import losses, portable
from gesr_jax.language import operators as op


@dataclasses.dataclass(frozen=True)
class Extended:
    """A backend. `loss` is like `losses.CUSTOM`, and replaces whichever an objective names."""

    operators: tuple[op.Primitive, ...]
    loss: Callable[..., Any] | None
    NAME: str = portable.NAME

    def evaluate(self, *arguments: Any, **options: Any) -> Any:
        return self._extended(portable.evaluate, *arguments, **options)

    def score(self, *arguments: Any, **options: Any) -> Any:
        return self._extended(portable.score, *arguments, **options)

    def fit(self, *arguments: Any, **options: Any) -> Any:
        return self._extended(portable.fit, *arguments, **options)

    def _extended(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        before = losses.CUSTOM.set(self.loss)
        try:
            with op.using(operator.token for operator in self.operators):
                return function(*arguments, **options)
        finally:
            losses.CUSTOM.reset(before)
