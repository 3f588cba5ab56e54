"""Builds a curve one component at a time: a trend, a decay, a peak, a cycle, a step or a bend.

Random edits rarely hit a narrow peak, since its fit has no gradient until the centre is nearly
right. Here each component starts at the best point of a grid that is laid over the data.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.jacobian import Program
from gesr_jax.language.parsing import parse_named
from gesr_jax.language.tree import Node, call, constant, frozen, skeleton, values
from gesr_jax.problem.knowledge.substitutions import monomial
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.refit import Rows, VariableProjection, linear_fit
from gesr_jax.selection.thresholds import with_scanned_thresholds
from gesr_jax.sources.base import Proposal, SearchState, Source, Steps, resumed, why_no_sums
from gesr_jax.sources.computed import may_be_computed
from gesr_jax.sources.sums import linear_combination

MOST_FREQUENCIES, MOST_THRESHOLDS, CENTRES = 600, 100, 25
RATIO_COLUMNS = 4  # each further one makes four times as many ratios
FITTED_RATIOS = 8  # of those that were solved in their linear form
WORST_LOSS = 1e9  # stands for an undefined one, which could not be sorted
SPLIT = 0.8  # times the constants of a component, to start a second one like it
BASELINE = 0  # the place of the constant among the families


class _Family(NamedTuple):
    """Axes: G points of the grid, F free constants, N rows."""

    term: Node
    grid: np.ndarray  # [G, F]
    values: np.ndarray  # [G, N], weighted, of norm 1


class _Curve(NamedTuple):
    length: float
    tree: Node  # a sum of the terms, each times a coefficient
    terms: tuple[Node, ...]
    families: tuple[int, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Components(Source):
    """A beam search over sums of components, and rational functions from their linearised fit."""

    name = "components"
    after: int = 100_000
    most_columns: int = 4
    rows: int = 300
    most_terms: int = 5
    patience: int = 2  # further terms without a likelier curve, after which it ends
    beam: int = 3
    tries: int = 4  # families that are fitted to each curve, beside another of its last
    highest_degree: int = 3

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if options.prior == "uniform":
            return "prior='uniform' favours no form, and these are the textbook's."
        return why_no_sums(problem, options, self.most_columns)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        yield from resumed(self._proposals(search), memory)
        return None

    def _proposals(self, search: SearchState) -> Iterator[Proposal]:
        rng = np.random.default_rng(search.options.seed)
        table = search.sample(self.rows, rng)
        # Selection may judge such a target by its relative errors, which the tails decide.
        for floor in (None, table.target_floor)[: 1 + table.spans_decades]:
            yield from self._curves(Polisher(Evidence(table, floor), search.options, lambda: False))

    def _curves(self, polisher: Polisher) -> Iterator[Proposal]:
        table = polisher.evidence.problem
        has_few_columns = len(table.searched_columns) <= RATIO_COLUMNS
        if has_few_columns and op.DIV.token in polisher.options.operators:
            yield Proposal(self._rationals(polisher))
        families = dict(enumerate(_families(polisher)))
        # A baseline fits too badly on its own to stay in the beam, so it starts there.
        baseline = _fitted((families[BASELINE].term,), (BASELINE,), polisher)
        curves = [_Curve(np.inf, constant(0), (), ()), baseline]
        shortest = []  # with each number of terms
        tried: list[_Curve] = []
        # Evolution and the decomposition wait for each step, and are likelier to find such a law.
        takes_short_steps = may_be_computed(table)
        for count in range(min(self.most_terms, table.rows // 2)):
            longer: list[_Curve] = []
            for curve in curves:
                longer += self._extended(curve, families, polisher)
                if takes_short_steps:
                    yield Proposal()
            tried += longer
            distinct = {new.families: new for new in sorted(longer, reverse=True)}
            # Sinusoids or a baseline help any curve early on, and would crowd out the others.
            beams: dict[tuple[bool, bool], list[_Curve]] = defaultdict(list)
            for curve in sorted(distinct.values()):
                beams[_is_periodic(curve.tree), BASELINE in curve.families].append(curve)
            kept = [beam[: 1 if periodic else self.beam] for (periodic, _), beam in beams.items()]
            curves = [curve for beam in kept for curve in beam]
            yield Proposal([curve.tree for beam in kept for curve in beam[:2]])
            shortest.append(min((curve.length for curve in curves), default=np.inf))
            if count - np.argmin(shortest) >= self.patience:
                yield from self._with_repeats(sorted(tried), families, polisher)
                return

    def _with_repeats(
        self, curves: list[_Curve], families: dict[int, _Family], polisher: Polisher
    ) -> Iterator[Proposal]:
        """The likeliest curves with a cycle, a peak or a rise, and then more of that component.

        Of several, the first few do not pay for themselves while the rest pass for noise.
        """
        firsts: dict[int, _Curve] = {}
        most = min(self.most_terms, polisher.evidence.problem.rows // 2)
        for curve in curves:
            for index in (i for i in curve.families if families[i].grid.shape[1] > 1):
                firsts.setdefault(index, curve)
        for index, curve in list(firsts.items())[: self.beam]:
            repeats = []
            while len(curve.terms) - (BASELINE in curve.families) < most and (
                longer := list(self._extended(curve, {index: families[index]}, polisher))
            ):
                repeats.append(curve := min(longer))
            yield Proposal([min(repeats).tree] if repeats else [])

    def _extended(
        self, curve: _Curve, families: dict[int, _Family], polisher: Polisher
    ) -> Iterator[_Curve]:
        """Each family is tried on what no change of the curve's own constants can explain."""
        rows, starts = polisher.evidence.rows, []
        with np.errstate(all="ignore"):
            predicted, jacobian = Program(curve.tree).jacobian(
                curve.tree.free_values(), rows.columns, rows.sqrt_weights
            )
            basis = np.linalg.qr(jacobian.T)[0][:, : len(jacobian) * bool(curve.terms)]
            errors = rows.errors(predicted)
            errors = errors - basis @ (basis.T @ errors)
            for index, family in families.items():
                squares = 1 - np.sum((family.values @ basis) ** 2, axis=1)
                gains = np.where(squares > 1e-13, (family.values @ errors) ** 2 / squares, 0)
                term = family.term.with_free_values(family.grid[gains.argmax()])
                loss = max(float(errors @ errors - gains.max()), polisher.evidence.floor)
                # The coefficients are not solved yet, so 0.7 stands in for each.
                unfitted = linear_combination(np.full(9, 0.7), (*curve.terms, term))
                cost = polisher.evidence.length(unfitted, loss)
                if gains.max() > 0:
                    starts.append((cost, index, term))
        for place, (_, index, term) in enumerate(sorted(starts)):
            indices = tuple(sorted((*curve.families, index)))
            if place < self.tries or index in curve.families or not term.columns():
                yield _fitted((*curve.terms, term), indices, polisher)
            # Two like components, such as two decays, may so far have been fitted as one.
            for at, old in enumerate(curve.terms):
                if old.free_values() and skeleton(old) == skeleton(term):
                    others = curve.terms[:at] + curve.terms[at + 1 :]
                    yield _fitted((*others, *_split(old)), indices, polisher)

    @np.errstate(all="ignore")
    def _rationals(self, polisher: Polisher) -> list[Node]:
        """Ratios of polynomials in one column, or of any two linear sums of several columns."""
        evidence, columns = polisher.evidence, polisher.evidence.problem.searched_columns
        degrees = range(1, self.highest_degree + 1) if len(columns) == 1 else [1]
        terms = [constant(1), *(monomial(None, {c: n}) for c in columns for n in degrees)]
        table = np.array([values(term, evidence.rows.columns) for term in terms])
        starts = []
        for above, below in _ratios(len(terms), is_polynomial=len(columns) == 1):
            loss, solved = _linearised_ratio(table[above], table[below], evidence.rows)
            errors, digits = evidence.cost_of_errors(loss)
            starts.append((errors + digits * len(solved), above, below, solved))
        fits = []
        for _, above, (first, *rest), solved in sorted(starts)[:FITTED_RATIOS]:
            others = linear_combination(solved[len(above) :], [terms[place] for place in rest])
            denominator = call(op.ADD, terms[first] if first else frozen(1), others)
            numerator = linear_combination(solved, [terms[place] for place in above])
            fits.append(polisher.fit(call(op.DIV, numerator, denominator)))
        return [fit.tree for fit in sorted(fits, key=lambda fit: fit.length)[:4]]


def _ratios(count: int, is_polynomial: bool) -> list[tuple[list[int], list[int]]]:
    """Which of so many terms stand above and below the line. Polynomials are of like degree."""
    sizes = range(1, count + 1)
    if is_polynomial:
        pairs = ((m, n) for m in sizes for n in sizes[1:] if abs(m - n) <= 1)
        return [(list(range(m)), list(range(n))) for m, n in pairs]
    sums = [list(chosen) for size in sizes for chosen in itertools.combinations(range(count), size)]
    return [(above, below) for above in sums for below in sums if len(below) > 1]


@np.errstate(all="ignore")
def _linearised_ratio(above: np.ndarray, below: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
    """The loss of P/Q with these terms [K, N], and its coefficients but Q's first, which is 1.

    y * Q = P is linear. Weighting it by the last 1 / Q nears the true fit.
    """
    matrix, weights = np.vstack([above, -rows.y * below[1:]]), rows.sqrt_weights
    for _ in range(4):
        solved = linear_fit(matrix * weights, rows.y * below[0] * weights)
        denominator = below[0] + solved[len(above) :] @ below[1:]
        weights = rows.sqrt_weights / np.abs(denominator)
    errors = rows.errors(solved[: len(above)] @ above / denominator)
    return float(np.fmin(errors @ errors, WORST_LOSS)), solved


def _split(term: Node) -> list[Node]:
    """One with a centre and a width into two narrower ones side by side; any other into a pair."""
    constants = np.array(term.free_values())
    if len(constants) != 2 or any(n.token in (op.SIN.token, op.STEP.token) for n in term.walk()):
        return [term, term.with_free_values(SPLIT * constants)]
    centre, width = constants
    return [term.with_free_values([centre + side * width, SPLIT * width]) for side in (-0.5, 0.5)]


def _is_periodic(tree: Node) -> bool:
    return any(node.token == op.SIN.token for node in tree.walk())


@np.errstate(all="ignore")
def _grids(x: np.ndarray) -> dict[str, tuple[Any, ...]]:
    """Each component, with the values to try for each of its constants, from the left."""
    points, span = np.unique(x), float(np.ptp(x))
    centres = np.quantile(points, np.linspace(0, 1, CENTRES))
    widths = span * np.geomspace(0.01, 0.5, 7)
    gaps = (points[1:] + points[:-1])[:: len(points) // MOST_THRESHOLDS + 1] / 2
    rates, nyquist = np.geomspace(0.2, 200, 40) / span, np.pi / np.median(np.diff(points))
    frequencies = np.pi / 2 / span * np.arange(3, MOST_FREQUENCIES)
    return {
        **dict.fromkeys(("x", "x**2", "x**3", "log(x)", "1/x"), ()),
        "x**a": (np.linspace(-3.1, 4.1, 19),),
        "exp(a*x)": (np.concatenate([-rates, rates[:25]]),),
        "exp(-((x - a)/b)**2)": (centres, widths),
        "1/(1 + ((x - a)/b)**2)": (centres, widths),
        "1/(1 + exp((x - a)/b))": (centres, np.concatenate([-widths, widths])),
        "sin(a*x + b)": (frequencies[frequencies < nyquist], np.pi / 4 * np.arange(4) + 0.1),
        **dict.fromkeys(("relu(x - a)", "relu(a - x)", "step(x - a)"), (gaps[1:-1],)),
        "step(x - a)*(x - b)": (gaps[1:-1], centres[0] + span * np.linspace(-1, 2, 7)),
    }


def _families(polisher: Polisher) -> Iterator[_Family]:
    columns, _, sqrt_weights, *_ = polisher.evidence.rows
    yield _Family(frozen(1), np.zeros((1, 0)), sqrt_weights[None] / np.linalg.norm(sqrt_weights))
    for column in polisher.evidence.problem.searched_columns:
        for text, axes in _grids(columns[column]).items():
            term = parse_named(text, [""] * column + ["x"], None)[0]
            grid = np.array(list(itertools.product(*axes)), float)
            if not (len(grid) and polisher.uses_allowed_operators(term)):
                continue
            with np.errstate(all="ignore"):
                table = Program(term).values(grid.T[..., None], columns)
                table = np.atleast_2d(table * sqrt_weights)
                table = table / np.linalg.norm(table, axis=1, keepdims=True)
            if (usable := np.isfinite(table).all(axis=1) & table.any(axis=1)).any():
                yield _Family(term, grid[usable], table[usable])


@np.errstate(all="ignore")
def _fitted(terms: tuple[Node, ...], families: tuple[int, ...], polisher: Polisher) -> _Curve:
    # Each coefficient stands just before the constants of its term.
    *linear, _ = itertools.accumulate((1 + len(term.free_values()) for term in terms), initial=0)
    tree = linear_combination(np.ones(len(terms)), terms)
    solver = VariableProjection(tree, polisher.evidence.rows, linear)
    point = solver.minimise(solver.projected(np.array(tree.free_values())), 30, tolerance=1e-5)[0]
    scanned = with_scanned_thresholds(tree.with_free_values(point), polisher.evidence.rows)
    if not np.array_equal(scanned.free_values(), point):
        point = solver.minimise(np.array(scanned.free_values()), 10, tolerance=1e-5)[0]
    fit = polisher.fit(tree.with_free_values(point), steps=0)
    parts = zip(terms, np.split(point, linear[1:]), strict=True)
    terms = tuple(term.with_free_values(part[1:]) for term, part in parts)
    return _Curve(fit.length, fit.tree, terms, families)
