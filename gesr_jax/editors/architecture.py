"""The sizes of the editors."""

import dataclasses
from typing import Any


def setting(default: Any, least: float = 1, most: float = float("inf")) -> Any:
    """A field with the range that a recipe or a stored file must keep to."""
    return dataclasses.field(default=default, metadata={"least": least, "most": most})


@dataclasses.dataclass(frozen=True)
class Architecture:
    width: int = setting(64, 8)
    heads: int = setting(2)
    feedforward: int = setting(128)
    mutation_layers: int = setting(3)
    crossover_layers: int = setting(2)
    encoder_layers: int = setting(1)
    encoder_feedforward: int = setting(64)
    inducing_points: int = setting(8)
    data_tokens: int = setting(12, 11)  # the first ten stand for the columns
    rows: int = setting(64, 16, 1024)  # of a table that the editors look at
    length: int = setting(24, 8, 64)  # nodes in the longest program that they read
    span: int = setting(20, 4, 64)  # symbols in the longest span that they write
    dropout: float = setting(0.0, 0, 0.9)
