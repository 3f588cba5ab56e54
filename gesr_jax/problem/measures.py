"""The measures that all parts share: a node's price, a relative error and a probability."""

from typing import Any

import numpy as np

NODE_COST = 2.0  # nats: about the logarithm of the number of likely tokens
WITH_DIGITS = 1.5  # times that is an average node's cost, counting the digits of constants


def node_price(rows: float, groups: int = 1) -> float:
    """The fall in log loss that pays for one more node, on the evidence of so many rows.

    Each group has constants of its own, and pays for their digits.
    """
    return (1 + (WITH_DIGITS - 1) * groups) * NODE_COST / (rows / 2)


# Evolution looks for laws, which a few rows show. It asks this much of a node on any table.
NODE_PRICE = node_price(60)


def relative_weights(y: np.ndarray, floor: float = 0.0) -> np.ndarray:
    """The factors that make errors relative to y. With a `floor`, a y near 0 does not rule."""
    return 1 / (np.abs(y) + floor)


def probabilities(lengths: Any, explained: float = 1.0) -> np.ndarray:
    """Of formulas with these description lengths, by a tempered posterior.

    The prior is rough, and the law may not be among the formulas, so the plain one is too sure.
    That doubt is about the form, so it grows with the R2 of the best, which is `explained`.
    """
    temperature = 1 + np.clip(np.nan_to_num(explained), 0, 1)
    odds = np.exp((np.min(lengths) - np.asarray(lengths, float)) / temperature)
    return np.asarray(odds / odds.sum())
