"""The figures of a training log: losses, error rates and speed."""

import contextlib
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import jax
import numpy as np

from gesr_jax.training.losses import Scores


class Meter:
    """Adds up what training reports between two lines of its log."""

    def __init__(self) -> None:
        self.reports: list[dict[str, Any]] = []
        self._seconds = {"training": 0.0, "waiting": 0.0}

    @contextlib.contextmanager
    def timing(self, what: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self._seconds[what] += perf_counter() - start

    def read(self) -> dict[str, Any]:
        """The figures since the last reading."""
        total, steps = summed(self.reports), len(self.reports)
        seconds = sum(self._seconds.values())
        examples, waiting = int(total["examples"]), self._seconds["waiting"]
        self.reports, self._seconds = [], dict.fromkeys(self._seconds, 0.0)
        return {
            "loss": float(total["loss"] / steps),
            "examples": examples,
            "seconds": round(seconds, 3),
            "examples_per_second": round(examples / seconds, 1),
            "input_wait_share": round(waiting / seconds, 4),
            **rates(total["scores"]),
        }


def summed(reports: list[Any]) -> Any:
    return jax.tree.map(lambda *amounts: np.sum(amounts, dtype=float), *reports)


def rates(scores: Scores) -> dict[str, float]:
    """For each kind of question that was asked, the mean loss and the share answered wrongly."""
    return {
        f"{kind}_{name}": round(float(amount / totals.asked), 4)
        for kind, totals in scores.items()
        for name, amount in (("loss", totals.loss), ("error", totals.wrong))
        if totals.asked
    }
