"""The JAX machine with custom operators or a custom loss, which no compiled kernel can run."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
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
        with self._extending():
            return portable.evaluate(*arguments, **options)

    def score(self, *arguments: Any, **options: Any) -> Any:
        with self._extending():
            return portable.score(*arguments, **options)

    def fit(self, *arguments: Any, **options: Any) -> Any:
        with self._extending():
            return portable.fit(*arguments, **options)

    @contextlib.contextmanager
    def _extending(self) -> Iterator[None]:
        before = losses.CUSTOM.set(self.loss)
        try:
            with op.using(operator.token for operator in self.operators):
                yield
        finally:
            losses.CUSTOM.reset(before)
