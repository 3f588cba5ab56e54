"""Takes formulas apart into terms, and finds the sums of those that describe the data briefly.

With its inner constants held, each term is a column of a linear least-squares problem, so
thousands of sums are tried for the price of a few refits.
"""

import dataclasses
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gesr_jax.algebra.simplification import normal_forms, to_tree
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, constant, values, variable
from gesr_jax.problem.measures import NODE_COST
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.evidence import Evidence, cost_of_nodes
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.refit import linear_fit
from gesr_jax.sources.base import Source, why_no_least_squares
from gesr_jax.sources.sums import linear_combination, scaled_term

BEAM = 8  # sums of each length that are extended and cut, in each sweep
MOST_TERMS, LOOK_AHEAD = 14, 3  # some terms pay only together, so a sweep passes the best length
REDUNDANT = 1e-13  # of a term's square, left beside the terms already chosen

Choice = tuple[int, ...]


def terms_of(tree: Node, columns: np.ndarray) -> Iterator[Node]:
    """Without their coefficients, with brackets kept and multiplied out."""
    for form in normal_forms(tree, columns):
        yield from (to_tree(((product, 1.0),)) for product, _ in form if product)


def factors_of(tree: Node, columns: np.ndarray) -> Iterator[Node]:
    """What is left of each term without its whole, positive powers of columns."""
    for form in normal_forms(tree, columns):
        for product, _ in form:
            if rest := tuple((b, e) for b, e in product if b.arguments or e < 0 or e % 1):
                yield to_tree(((rest, 1.0),))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SparseRegression(Source):
    """Sums the terms that different islands found, each of which may have only some of a law's."""

    name = "sparse regression"
    finalists: int = 16  # that are taken apart
    rows: int = 1000

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if not (options.polish and op.ADD.token in options.operators):
            return "It needs polish=True and the operator +."
        return why_no_least_squares(problem, options)

    def last_step(self, finalists: Sequence[Node], polisher: Polisher) -> list[Node]:
        problem, trees, sums = polisher.evidence.problem, finalists[: self.finalists], list[Node]()
        sampled = polisher.evidence.on(problem.sample(self.rows, np.random.default_rng(0)))
        terms = [variable(c) for c in range(len(problem.names)) if c not in problem.copies]
        for _ in range(2):  # refitted terms may suit others better
            if polisher.out_of_time():
                break
            terms += [term for tree in trees for term in terms_of(tree, sampled.problem.columns)]
            totals = short_sums(terms, sampled, 3, polisher.options.max_size + 8)
            sums += (trees := [sampled.fit(total, steps=12).tree for total in totals])
        return list(filter(polisher.uses_allowed_operators, sums))


def short_sums(
    terms: Iterable[Node], evidence: Evidence, count: int, max_size: float = np.inf
) -> list[Node]:
    """The `count` best sums of these terms and a constant, with fitted coefficients."""
    with np.errstate(all="ignore"):
        regression = _Regression([constant(1), *dict.fromkeys(terms)], evidence, max_size)
        return [regression.formula(choice) for choice in regression.best(count)]


@np.errstate(all="ignore")
def best_additions(
    terms: Sequence[Node], bases: Sequence[Sequence[Node]], evidence: Evidence
) -> list[tuple[float, Node]]:
    """For each base, the sum of all its terms, a constant and the one of `terms` that helps most.

    Each comes with its loss. Unlike a beam search, this finds terms that pay only together.
    """
    table, target, found = _table(terms, evidence), -evidence.rows.errors(0.0), []
    table = np.nan_to_num(table / np.linalg.norm(table, axis=1, keepdims=True), posinf=0, neginf=0)
    for base in ([constant(1), *base] for base in bases):
        known = _table(base, evidence)
        basis = np.linalg.qr(known.T)[0]
        rest, errors = (part - part @ basis @ basis.T for part in (table, target))
        squares = np.sum(rest**2, axis=1)
        gains = np.where(squares > REDUNDANT, (rest @ errors) ** 2 / squares, 0)
        added = terms[int(gains.argmax())]
        coefficients = linear_fit(np.vstack([known, _table([added], evidence)]), target)
        total = linear_combination(coefficients, [*base, added])
        found.append((float(errors @ errors - gains.max()), total))
    return found


def _table(terms: Sequence[Node], evidence: Evidence) -> np.ndarray:
    """[terms, rows]: what each adds to the errors."""
    rows = evidence.rows
    table = np.array([values(term, rows.columns) * rows.sqrt_weights for term in terms])
    return rows.linear_map(table) if rows.linear_map else table


class _Regression:
    def __init__(self, terms: list[Node], evidence: Evidence, max_size: float) -> None:
        self._evidence, self._max_size = evidence, max_size
        table, target = _table(terms, evidence), -evidence.rows.errors(0.0)
        norms = np.linalg.norm(table, axis=1)
        usable = np.flatnonzero((norms > 0) & (norms < np.inf))
        self._terms, self._norms = [terms[index] for index in usable], norms[usable]
        table = np.vstack([table[usable] / self._norms[:, None], target])
        self._table = np.asarray(np.linalg.qr(table.T, "r"))
        term_nodes = [list(scaled_term(1.0, term).walk()) for term in self._terms]
        self._sizes = [len(nodes) + 1 for nodes in term_nodes]
        self._node_costs = [cost_of_nodes(nodes, 0) + NODE_COST for nodes in term_nodes]
        self._constants = [sum(node.token == op.CONSTANT for node in nodes) for nodes in term_nodes]
        self._lengths: dict[int, dict[Choice, float]] = defaultdict(dict)
        self._best: tuple[float, Choice] = (np.inf, ())
        self._most_terms = min(MOST_TERMS, len(target) // 3)

    def best(self, count: int) -> list[Choice]:
        visited: set[Choice] = set()
        self._visit(())
        rising = range(1, self._most_terms + 1)
        for size in (*rising, *reversed(rising), *rising):
            if size <= len(self._best[1]) + LOOK_AHEAD:
                known = self._lengths[size]
                for choice in set(heapq.nsmallest(BEAM, known, key=known.__getitem__)) - visited:
                    visited.add(choice)
                    self._visit(choice)
        scored = (pair for lengths in self._lengths.values() for pair in lengths.items())
        return [choice for choice, _ in heapq.nsmallest(count, scored, key=lambda pair: pair[1])]

    def formula(self, choice: Choice) -> Node:
        coefficients = np.linalg.lstsq(self._table[:, choice], self._table[:, -1])[0]
        terms = [self._terms[term] for term in choice]
        return linear_combination(coefficients / self._norms[list(choice)], terms)

    def _visit(self, choice: Choice) -> None:
        """Scores the sums with one term more, and with one less."""
        basis, r_factor = np.linalg.qr(self._table[:, choice])
        along = basis.T @ self._table
        rest = self._table - basis @ along
        loss, squares = rest[:, -1] @ rest[:, -1], np.sum(rest[:, :-1] ** 2, axis=0)
        gains = np.where(squares > REDUNDANT, (rest[:, -1] @ rest[:, :-1]) ** 2 / squares, -1)
        for term in np.argsort(-gains)[: 2 * BEAM].tolist():
            if gains[term] >= 0:
                self._score(tuple(sorted((*choice, term))), loss - gains[term])
        if len(choice) > 1:
            inverse = np.linalg.inv(r_factor)
            loss_increases = (inverse @ along[:, -1]) ** 2 / np.sum(inverse**2, axis=1)
            for place, increase in enumerate(loss_increases):
                self._score(choice[:place] + choice[place + 1 :], loss + increase)

    def _score(self, choice: Choice, loss: float) -> None:
        known = self._lengths[len(choice)]
        if choice not in known and sum(self._sizes[term] for term in choice) <= self._max_size + 1:
            errors, digits = self._evidence.cost_of_errors(max(loss, 0))
            costs = (self._node_costs[term] + digits * self._constants[term] for term in choice)
            known[choice] = errors + sum(costs)
            self._best = min(self._best, (known[choice], choice))
