"""Extends trained weights to more operators or longer programs, keeping what they compute."""

from collections.abc import Mapping

import numpy as np

from gesr_jax.editors import symbols
from gesr_jax.language import operators as op

FORMAT_1_SYMBOLS = 42  # before the columns; its operators end at relu
_POSITIONS = ("mutation/embed/Embed_0/embedding", "crossover/Embedder_0/Embed_0/embedding")


def with_all_operators(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 1 read the operators that it lacked as erf or min, so they get copies of those."""
    arities = symbols.ARITY[FORMAT_1_SYMBOLS : symbols.FIRST_COLUMN]
    stand_ins = symbols.of_operator(np.where(arities == 2, op.MIN.token, op.ERF.token))
    return {
        name: np.concatenate([array, array[stand_ins]])
        if "by_symbol" in name and len(array) == FORMAT_1_SYMBOLS
        else array
        for name, array in arrays.items()
    }


def with_length(weights: Mapping[str, np.ndarray], length: int) -> dict[str, np.ndarray]:
    """Each new position starts as the mean of the later half of the old ones."""

    def resized(table: np.ndarray) -> np.ndarray:
        late = table[len(table) // 2 :].mean(axis=0)
        return np.concatenate([table, np.tile(late, (length, 1))])[:length]

    return {**weights, **{name: resized(weights[name]) for name in _POSITIONS}}
