"""A formula as a PyTorch module."""

from collections.abc import Sequence
from typing import Any

import torch

from gesr_jax.language.tree import Node
from gesr_jax.results.exports.trainable import check_width, evaluate


class _AsNumPy:
    """PyTorch under the names that the operator table uses."""

    power = staticmethod(torch.pow)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def maximum(self, a: torch.Tensor, b: Any) -> torch.Tensor:
        return torch.maximum(a, torch.as_tensor(b, dtype=a.dtype, device=a.device))

    def sign(self, a: torch.Tensor) -> torch.Tensor:
        return torch.where(a.isnan(), a, torch.sign(a))


class FormulaModule(torch.nn.Module):
    """Maps [rows, features] to [rows]. Its parameter `constants` is in the order of `names`."""

    def __init__(
        self, tree: Node, labels: list[str], values: dict[str, float], columns: Sequence[str]
    ) -> None:
        super().__init__()
        self.names, self._tree, self._columns = list(values), tree, columns
        self._owners = [self.names.index(label) for label in labels]
        self.constants = torch.nn.Parameter(torch.tensor([*values.values()], dtype=torch.float64))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        X = X if X.is_floating_point() else X.to(self.constants.dtype)
        check_width(X, self._columns)

        def number(value: Any) -> torch.Tensor:
            return torch.as_tensor(value, dtype=X.dtype, device=X.device)

        return evaluate(_AsNumPy(), self._tree, self.constants[self._owners], X, number)
