"""Tells when more evolution is unlikely to change the answer."""

import dataclasses
import math

from gesr_jax.evolution.hall_of_fame import HallOfFame
from gesr_jax.problem.measures import NODE_PRICE, node_price


@dataclasses.dataclass(frozen=True, kw_only=True)
class Patience:
    """A short formula that explains most of the target, and has long stayed unbeaten, will stand.

    A long one may be an approximation of a law that is yet to be found, and so may a poor one.

    Attributes:
        evaluations: The least that must pass without a better formula.
        factor: And so many times those that it took to find this one.
        most_nodes: Of a formula that may end the search.
        most_loss: The share of the variance that it may leave.
        least_gain: The fall in log loss, less the price of the nodes, that counts as better.
        most_lag: In the same measure, by which it may trail a longer formula on many rows.
    """

    evaluations: float = 1_000_000
    factor: float = 3
    most_nodes: int = 10
    most_loss: float = 0.5
    least_gain: float = 0.03
    most_lag: float = 0.1


class Convergence:
    """Counts in evaluations, so a seed repeats. A resumed search starts its count afresh."""

    def __init__(self, patience: Patience | None) -> None:
        self._patience = patience
        self._improved_at: int | None = None
        self._scores: dict[object, float] = {}
        self.is_reached = False

    def update(self, hall_of_fame: HallOfFame, evaluations: int) -> None:
        patience = self._patience
        improved_at = evaluations if self._improved_at is None else self._improved_at
        leaders = {
            key: min(by_size.values(), key=lambda elite: elite.score(NODE_PRICE))
            for key, by_size in hall_of_fame.by_transform.items()
            if by_size
        }
        if not (patience and leaders):
            return
        # Each kind of error has its own losses, and a larger sample of rows has new ones.
        for kind in {(transform.relative, rows) for transform, rows in leaders}:
            alike = (e for (t, rows), e in leaders.items() if (t.relative, rows) == kind)
            score = min(elite.score(NODE_PRICE) for elite in alike)
            if score < self._scores.get(kind, math.inf) - patience.least_gain:
                improved_at = evaluations if kind in self._scores else improved_at
                self._scores[kind] = score
        most_rows = max(rows for _, rows in leaders)
        latest = (key for key in leaders if key[1] == most_rows)
        best = leaders[key := min(latest, key=lambda key: leaders[key].score(NODE_PRICE))]
        # On many rows, a longer formula that gains little for each node is still the likelier.
        price = min(node_price(most_rows), NODE_PRICE)
        likeliest = min(elite.score(price) for elite in hall_of_fame.by_transform[key].values())
        is_plain = best.expanded_size <= patience.most_nodes and best.loss <= patience.most_loss
        is_plain &= best.score(price) < likeliest + patience.most_lag
        wanted = max(patience.evaluations, patience.factor * improved_at)
        has_waited = evaluations - improved_at >= wanted
        self.is_reached, self._improved_at = is_plain and has_waited, improved_at
