"""The best programs that any island has had, on the host."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gesr_jax.evolution.archive import Archive
from gesr_jax.language.tree import Node, from_preorder
from gesr_jax.problem.transforms import DataTransform


class Elite(NamedTuple):
    loss: float  # over the variance of the transformed target
    size: int
    transform: DataTransform
    tokens: np.ndarray
    constants: np.ndarray
    linear_scaling: np.ndarray  # the scale and the offset

    def formula(self) -> Node:
        program = from_preorder(self.tokens, self.constants)
        return self.transform.to_user(program, *self.linear_scaling.tolist())

    @property
    def expanded_size(self) -> int:
        """With the groups of a change of variables written out."""
        if not (change := self.transform.substitution):
            return self.size
        program = from_preorder(self.tokens, self.constants)
        return program.map_columns(lambda column: change.groups[column].tree()).size

    def score(self, node_price: float) -> float:
        """Lower is better."""
        return math.log(self.loss) + node_price * self.size


def likeliest_first(elites: list[Elite], node_price: float) -> list[Elite]:
    """By turns one that fits well for its size, and one of the smallest."""
    likely = sorted(elites, key=lambda elite: elite.score(node_price))
    of_size = {elite.size: elite for elite in reversed(likely)}
    small = [of_size[size] for size in sorted(of_size)]
    in_turns = [elite for pair in itertools.zip_longest(likely, small) for elite in pair if elite]
    return list({id(elite): elite for elite in in_turns}.values())


class HallOfFame:
    """One program for each size, transform and sample; only within those do losses compare."""

    def __init__(self) -> None:
        self.by_transform: dict[tuple[DataTransform, int], dict[int, Elite]] = {}

    def record(self, archive: Archive, transforms: list[DataTransform], rows: int) -> list[Elite]:
        """Takes in an archive whose islands saw `transforms` of so many rows; returns the new."""
        *programs, loss = map(np.asarray, archive)
        shapes, losses, new = loss.argmin(axis=-1), loss.min(axis=-1).tolist(), []
        for island, transform in enumerate(transforms):
            by_size = self.by_transform.setdefault((transform, rows), {})
            for size, lowest in enumerate(losses[island], 1):
                if lowest < (by_size[size].loss if size in by_size else math.inf):
                    cell = (island, size - 1, shapes[island, size - 1])
                    program = (part[cell].copy() for part in programs)
                    by_size[size] = Elite(lowest, size, transform, *program)
                    new.append(by_size[size])
        return new

    def finalists(self) -> list[Elite]:
        """The Pareto front of each transform and sample."""
        finalists = []
        for by_size in self.by_transform.values():
            record = math.inf
            for _, elite in sorted(by_size.items()):
                if elite.loss < record:
                    record = elite.loss
                    finalists.append(elite)
        return finalists

    def is_noisy(self) -> bool:
        """Whether large formulas gain little on small ones, on the first two transforms."""
        rows = max((count for _, count in self.by_transform), default=0)
        seen = [sizes for (_, count), sizes in self.by_transform.items() if count == rows and sizes]
        return bool(seen) and all(
            min(elite.loss for elite in by_size.values())
            > 0.3 * min((elite.loss for elite in by_size.values() if elite.size <= 16), default=0)
            for by_size in seen[:2]
        )
