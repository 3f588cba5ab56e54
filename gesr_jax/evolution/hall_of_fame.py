"""The best programs that any island has had. They outlive restarts, on the host."""

import math
from typing import NamedTuple

import numpy as np

from gesr_jax.evolution.archive import Archive
from gesr_jax.language.tree import Node, from_preorder
from gesr_jax.problem.transforms import DataTransform


class Elite(NamedTuple):
    loss: float  # over the variance of the view's target
    size: int
    transform: DataTransform
    tokens: np.ndarray
    constants: np.ndarray
    linear_scaling: np.ndarray

    def formula(self) -> Node:
        return self.transform.to_user(
            from_preorder(self.tokens, self.constants), *self.linear_scaling.tolist()
        )


class HallOfFame:
    """One program for each size, view and sample; only within those do losses compare."""

    def __init__(self) -> None:
        self.by_transform: dict[tuple[DataTransform, int], dict[int, Elite]] = {}

    def record(self, archive: Archive, transforms: list[DataTransform], rows: int) -> list[Elite]:
        """Takes in an archive whose islands saw `transforms` of so many rows; returns the new."""
        tokens, constants, linear_scaling, loss = map(np.asarray, archive)
        shapes, news = loss.argmin(axis=-1), []
        for island, (transform, losses) in enumerate(
            zip(transforms, loss.min(axis=-1).tolist(), strict=True)
        ):
            by_size = self.by_transform.setdefault((transform, rows), {})
            for row, best_loss in enumerate(losses):
                if best_loss < (by_size[row].loss if row in by_size else math.inf):
                    cell = (island, row, shapes[island, row])
                    parts = (part[cell].copy() for part in (tokens, constants, linear_scaling))
                    by_size[row] = Elite(best_loss, row + 1, transform, *parts)
                    news.append(by_size[row])
        return news

    def finalists(self) -> list[Elite]:
        """The leaders that beat every smaller one that they compare with."""
        finalists = []
        for by_size in self.by_transform.values():
            record = math.inf
            for _, elite in sorted(by_size.items()):
                if elite.loss < record:
                    record = elite.loss
                    finalists.append(elite)
        return finalists

    def likeliest_first(self, rows: int) -> list[Elite]:
        """The finalists: by turns one that fits well for its size, and one of the smallest."""
        finalists, weight = self.finalists(), min(rows, 128) / 2
        likely = sorted(finalists, key=lambda elite: weight * math.log(elite.loss) + 4 * elite.size)
        of_size = {elite.size: elite for elite in reversed(likely)}
        small = [of_size[size] for size in sorted(of_size)]
        turns = [
            elite for index, one in enumerate(likely) for elite in (one, *small[index : index + 1])
        ]
        return list({id(elite): elite for elite in turns}.values())

    def noise_rules(self, rows: int) -> bool:
        """Whether large formulas gain little on small ones in the main views of that many rows."""
        by_transform = [
            by_size
            for (_, sample_rows), by_size in self.by_transform.items()
            if sample_rows == rows and by_size
        ]
        return all(
            min(elite.loss for elite in by_size.values())
            > 0.3 * min((elite.loss for elite in by_size.values() if elite.size <= 16), default=0)
            for by_size in by_transform[:2]
        )
