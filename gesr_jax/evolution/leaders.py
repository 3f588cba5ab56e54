"""The best programs that any island has had. They outlive restarts, on the host."""

import math
from typing import NamedTuple

import numpy as np

from gesr_jax.evolution.archive import Archive
from gesr_jax.language.tree import Node, from_preorder
from gesr_jax.problem.views import View


class Leader(NamedTuple):
    loss: float  # over the variance of the view's target
    size: int
    view: View
    tokens: np.ndarray
    constants: np.ndarray
    line: np.ndarray

    def formula(self) -> Node:
        return self.view.to_user(from_preorder(self.tokens, self.constants), *self.line.tolist())


class Leaders:
    """One program for each size, view and sample; only within those do losses compare."""

    def __init__(self) -> None:
        self.books: dict[tuple[View, int], dict[int, Leader]] = {}

    def record(self, archive: Archive, views: list[View], rows: int) -> list[Leader]:
        """Takes in an archive whose islands saw `views` of that many rows; returns new leaders."""
        tokens, constants, line, loss = map(np.asarray, archive)
        shapes, news = loss.argmin(axis=-1), []
        for island, (view, losses) in enumerate(
            zip(views, loss.min(axis=-1).tolist(), strict=True)
        ):
            book = self.books.setdefault((view, rows), {})
            for row, best_loss in enumerate(losses):
                if best_loss < (book[row].loss if row in book else math.inf):
                    cell = (island, row, shapes[island, row])
                    parts = (part[cell].copy() for part in (tokens, constants, line))
                    book[row] = Leader(best_loss, row + 1, view, *parts)
                    news.append(book[row])
        return news

    def finalists(self) -> list[Leader]:
        """The leaders that beat every smaller one that they compare with."""
        finalists = []
        for book in self.books.values():
            record = math.inf
            for _, leader in sorted(book.items()):
                if leader.loss < record:
                    record = leader.loss
                    finalists.append(leader)
        return finalists

    def likeliest_first(self, rows: int) -> list[Leader]:
        """The finalists: by turns one that fits well for its size, and one of the smallest."""
        finalists, weight = self.finalists(), min(rows, 128) / 2
        likely = sorted(
            finalists, key=lambda leader: weight * math.log(leader.loss) + 4 * leader.size
        )
        of_size = {leader.size: leader for leader in reversed(likely)}
        small = [of_size[size] for size in sorted(of_size)]
        turns = [
            leader
            for index, one in enumerate(likely)
            for leader in (one, *small[index : index + 1])
        ]
        return list({id(leader): leader for leader in turns}.values())

    def noise_rules(self, rows: int) -> bool:
        """Whether large formulas gain little on small ones in the main views of that many rows."""
        books = [book for (_, own_rows), book in self.books.items() if own_rows == rows and book]
        return all(
            min(leader.loss for leader in book.values())
            > 0.3 * min((leader.loss for leader in book.values() if leader.size <= 16), default=0)
            for book in books[:2]
        )
