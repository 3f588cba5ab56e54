"""Improves one finalist: refits it, simplifies it, snaps its constants and prunes it."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.algebra.fewest_digits import with_fewest_digits
from gesr_jax.algebra.limits import limiting_forms, with_other_tails, with_round_exponents
from gesr_jax.algebra.published import as_published, with_plain_signs
from gesr_jax.algebra.simplification import rewrites, with_linear_indicators
from gesr_jax.language import operators as op
from gesr_jax.language.printing import to_text
from gesr_jax.language.tree import Node, call, constant, frozen, skeleton, thawed, values
from gesr_jax.problem.knowledge.constraints import has_offset
from gesr_jax.problem.knowledge.substitutions import cleared
from gesr_jax.problem.measures import NODE_COST
from gesr_jax.problem.options import Options
from gesr_jax.selection.evidence import CLOSE, Evidence
from gesr_jax.selection.prior import prior_cost
from gesr_jax.selection.refit import Fitted, JacobianSVD
from gesr_jax.selection.separable import projected_fit
from gesr_jax.selection.snapping import folded, snap
from gesr_jax.selection.thresholds import with_scanned_thresholds

# A rewrite may use these whatever the user's operators are: x*x is x**2, a + -1*b is a - b.
_ARITHMETIC = {o.token for o in (op.ADD, op.SUB, op.MUL, op.DIV, op.SQUARE, op.CUBE)}
_IMPLIED = {op.EXP: op.EXPNEG, op.EXPNEG: op.EXP, op.POW: op.SQRT}
# Sources may propose these. Evolution does not draw them, since it could not place a threshold.
_THRESHOLDS = {op.STEP.token, op.RELU.token}
UNUSUAL = 10.0  # nats of prior, from which an exact law is better written at greater length
# An exact law's constants are good to so many times the table's precision, or to that tolerance.
CONDITION, LEAST_TOLERANCE = 20, 1e-9
VIOLATION_COST = 1e7  # nats for each violation, so that polishing first repairs them


class Candidate(NamedTuple):
    length: float  # description length
    fitted: Fitted
    size: int
    is_feasible: bool  # whether it honours all that is known

    @property
    def tree(self) -> Node:
        return self.fitted.tree


def shortest(candidates: Iterable[Candidate]) -> Candidate:
    """Of those that tie but for rounding, the first."""
    return min(candidates, key=lambda candidate: round(candidate.length, 3))


class Polisher:
    """Each method returns the best that it has soon after `out_of_time` says so."""

    def __init__(
        self, evidence: Evidence, options: Options, out_of_time: Callable[[], bool]
    ) -> None:
        self.evidence, self.options, self.out_of_time = evidence, options, out_of_time
        self.knowledge = evidence.problem.knowledge
        implied = {new.token for given, new in _IMPLIED.items() if given.token in options.operators}
        self._allowed = options.operators | _ARITHMETIC | implied
        self._allowed |= _THRESHOLDS if options.has_default_operators else set()
        self._rewrites: dict[Node, list[Node]] = {}

    def fit(self, tree: Node, steps: int = 25) -> Candidate:
        steps = steps if self.options.polish else 0
        return self._judged(self.evidence.fit(self._repaired(tree), steps))

    def settle(self, tree: Node, steps: int = 25) -> Candidate:
        """Refits and snaps."""
        if self.options.polish and not self.out_of_time():
            tree = with_scanned_thresholds(tree, self.evidence.rows)
        candidate = self.fit(tree, steps)
        if not (self.options.polish and self.options.snap):
            return candidate
        fold = functools.partial(self._in_open_parts, folded)
        fitted = snap(candidate.fitted, self.evidence, self.out_of_time, fold, self._snappable)
        needs_repair = self._repaired(fitted.tree) is not fitted.tree
        snapped = self.fit(fitted.tree, 0) if needs_repair else self._judged(fitted)
        is_exact = self.evidence.is_exact(snapped.fitted.loss)
        if snapped.length > candidate.length + VIOLATION_COST / 2:
            return candidate
        # A lone constant is the baseline that R2 refers to, so it stays the mean unless exact.
        return snapped if snapped.tree.columns() or is_exact else self.fit(thawed(snapped.tree))

    def converge(self, candidate: Candidate) -> Candidate:
        """Goes on by variable projection, if the fit has stopped short of its minimum."""
        tree, loss, r_factor = candidate.fitted
        if not self.options.polish or self.out_of_time() or self.evidence.is_exact(loss):
            return candidate
        if not JacobianSVD.of(r_factor).step()[1] > self.evidence.noise(candidate.fitted) / 10:
            return candidate
        return self.fit(projected_fit(tree, self.evidence.rows, steps=60), steps=5)

    def tidy(self, tree: Node) -> Candidate:
        """The quick way: the smallest form, and a few steps of refitting."""
        return self.fit(self.smallest_form(tree), steps=5)

    def smallest_form(self, tree: Node) -> Node:
        return min(self._equivalent_forms(tree) or [tree], key=self.size)

    def simplify(self, tree: Node) -> Candidate:
        """By algebra, and for a close fit also by a limiting form, which may be the law itself."""
        best = self._simplified(tree)
        if not self.options.polish or best.fitted.loss >= CLOSE or self.out_of_time():
            return best
        trials = self._under(best.length + 20, self.limiting_forms(best.tree), 1)
        return shortest([best, *(self._simplified(trial.tree) for trial in trials)])

    def _simplified(self, tree: Node) -> Candidate:
        """Alternates algebra and snapping, since each opens the way for the other."""
        tree = self._in_open_parts(_with_folded_constants, tree) if self.options.polish else tree
        best, seen = self.fit(tree, steps=0), {skeleton(tree)}
        first = True
        while self.options.polish:
            forms = self._equivalent_forms(best.tree)
            # A close fit may hold terms that cancel only once it is expanded and refitted.
            room = min(map(self.size, forms), default=0) + 12 * (best.fitted.loss < CLOSE)
            room += 6 * bool(self.knowledge.limits)  # a longer form may keep to them
            fresh = {skeleton(t): t for t in forms if self.size(t) <= room}
            trees = [t for key, t in fresh.items() if first or key not in seen] or [tree] * first
            seen |= set(fresh)
            rivals = [self.settle(t) for t in (trees[:1] if self.out_of_time() else trees)]
            # A larger rival may hold factors snapped to 0 or 1, which the next rewrite removes.
            rivals += [self._resimplified(rival) for rival in rivals if rival.size > best.size]
            rival = shortest([*rivals, best] if first else [best, *rivals])
            if rival is best:
                return self.settle(tree) if first else best
            best, first = rival, False
        return best

    def prune(self, best: Candidate) -> Candidate:
        """Cuts out whatever does not earn its description length, and tries other functions."""
        while self.options.polish and not self.out_of_time():
            trials = self._under(best.length + 10, [*self._cuts(best.tree), *self._swaps(best)], 2)
            rival = shortest([best, *(self.simplify(trial.tree) for trial in trials)])
            if rival is best:
                break
            best = rival
        return best

    def near_misses(self, best: Candidate, also: Iterable[Node]) -> list[Candidate]:
        """The few formulas one step away that fit best, among them `also`."""
        is_exact = self.evidence.is_exact(best.fitted.loss)
        cuts = () if is_exact else self._cuts(best.tree)
        trials = self._under(best.length + 20, [*also, *cuts, *self._swaps(best)], 4)
        return [self._resimplified(self.settle(trial.tree)) for trial in trials]

    def limiting_forms(self, tree: Node) -> list[Node]:
        """The plainer formulas that it may be imitating, as x**0.01 does log(x)."""
        columns = self.evidence.problem.columns
        forms = () if self.knowledge.template else limiting_forms(tree, columns)
        return list(filter(self.uses_allowed_operators, forms))

    def shrink(self, best: Candidate) -> Candidate:
        """Cuts what is missed least, such as the free offset, until it is within `max_size`."""
        while self.options.polish and best.size > self.options.max_size and not self.out_of_time():
            best = self.settle(shortest(self.fit(t, steps=3) for t in self._cuts(best.tree)).tree)
        return best

    def plainly_written(self, candidate: Candidate) -> Fitted:
        """The same formula, in the form that is easiest to read."""
        if self.evidence.is_exact(candidate.fitted.loss):
            fitted = self._in_usual_form(self._with_fewest_digits(candidate)).fitted
        else:
            fitted = self._with_readable_constants(candidate)
        plain = with_plain_signs(fitted.tree, self.evidence.problem.columns)
        is_taken = plain != fitted.tree and not (self.knowledge.template or self.violations(plain))
        return self.evidence.fit(plain, steps=0) if is_taken else fitted

    def _with_readable_constants(self, candidate: Candidate) -> Fitted:
        """As published, or with a coefficient on each term: a*u + b*v, not a*(u + c*v)."""
        tree, loss, _ = candidate.fitted
        exact = {abs(node.value) for node in tree.walk() if node.token == op.FROZEN} | {1}
        exact |= {1 / value for value in exact if value and (1 / value).is_integer()}  # x/0.5

        def with_same_constants(forms: list[Node]) -> list[Node]:
            forms = [
                f.map_free(lambda v: (frozen if abs(v) in exact else constant)(v)) for f in forms
            ]
            return [form for form in forms if len(form.free_values()) == len(tree.free_values())]

        forms = with_same_constants(self._as_published(tree))
        forms = [form for form in forms if self.size(form) <= self.options.max_size]
        for form in with_same_constants(self._equivalent_forms(tree))[:1]:
            signs = to_text(form).count("-") - to_text(tree).count("-")
            forms += [form] * (self.size(form) <= candidate.size and signs <= 0)
        for form in forms:
            fitted = self.evidence.fit(form, steps=0)
            if math.isclose(fitted.loss, loss, rel_tol=1e-6) and not self.violations(form):
                return fitted
        return candidate.fitted

    def size(self, tree: Node) -> int:
        return tree.size

    def violations(self, tree: Node, is_last: bool = False) -> list[str]:
        found, limits = self.knowledge.violations(tree, is_last), self.knowledge.limits
        if limits and not limits.offset and "offset" not in found:
            # Such as abs(x + 5) or x*(1/x + 2), which only hide one. (x + 1)**2 does not.
            rows = self.knowledge.some_rows
            plainer = rewrites(_without_idle_constants(tree, rows), self.evidence.problem.columns)
            found += ["offset"] * any(o.size <= tree.size and has_offset(o, rows) for o in plainer)
        return found

    def uses_allowed_operators(self, tree: Node) -> bool:
        """Whether it keeps to the user's operators."""
        return all(map(self._is_allowed, tree.walk()))

    def allows_term(self, term: Node) -> bool:
        """Whether a multiple of it may be one term of a sum."""
        dimensions = self.knowledge.dimensions
        has_unit = not dimensions or dimensions.is_consistent(call(op.MUL, constant(1), term))
        return has_unit and self.uses_allowed_operators(term)

    def with_shared_constants(self, tree: Node) -> Node:
        """Without the columns that tell groups apart."""
        return tree

    def thawed(self, tree: Node) -> Node:
        return self._in_open_parts(thawed, tree)

    def _with_fewest_digits(self, law: Candidate) -> Candidate:
        problem = self.evidence.problem
        if self.knowledge.template or problem.group_labels or self.out_of_time():
            return law
        tolerance = max(LEAST_TOLERANCE, CONDITION * problem.precision)
        form = with_fewest_digits(law.tree, problem.columns, tolerance)
        if form == law.tree or form.size > self.options.max_size:
            return law
        plain = self.settle(form)
        is_allowed = plain.is_feasible and self.uses_allowed_operators(plain.tree)
        return plain if is_allowed and self.evidence.is_exact(plain.fitted.loss) else law

    def _in_usual_form(self, law: Candidate) -> Candidate:
        """An exact law multiplied out, if its factors save no constant and are far less usual."""
        count, columns = len(law.tree.free_values()), len(self.evidence.problem.names)
        if count < 2 or self.knowledge.prior == "uniform" or self.out_of_time():
            return law
        for form in self._equivalent_forms(law.tree):
            is_longer = law.size < self.size(form) <= self.options.max_size
            if is_longer and prior_cost(form, columns) + UNUSUAL < prior_cost(law.tree, columns):
                usual = self.settle(form)
                is_exact = self.evidence.is_exact(usual.fitted.loss)
                if is_exact and usual.is_feasible and len(usual.tree.free_values()) <= count:
                    return usual
        return law

    def _under(self, ceiling: float, trees: list[Node], count: int) -> list[Candidate]:
        """The shortest few after a brief fit, of those whose length is then below `ceiling`."""
        evidence, kept = self.evidence, list[Candidate]()
        fits = [evidence.fit(self._repaired(tree), 6) for tree in trees if not self.out_of_time()]
        for fitted in sorted(fits, key=lambda fitted: fitted.loss):
            # Pricing and checking a form is slow, and needless if its errors alone cost too much.
            if fitted.loss == math.inf or evidence.cost_of_errors(fitted.loss)[0] >= ceiling:
                break
            if (trial := self._judged(fitted)).length < ceiling:
                kept = sorted([*kept, trial], key=lambda candidate: candidate.length)[:count]
                ceiling = kept[-1].length if len(kept) == count else ceiling
        return kept

    def _in_open_parts(self, change: Callable[[Node], Node], tree: Node) -> Node:
        template = self.knowledge.template
        return template.changed(tree, change) if template else change(tree)

    def _repaired(self, tree: Node) -> Node:
        return self.knowledge.repaired(tree)

    def _snappable(self, tree: Node) -> list[bool]:
        return [True] * len(tree.free_values())

    def _judged(self, fitted: Fitted) -> Candidate:
        tree, limits = fitted.tree, self.knowledge.limits
        size, violations = self.size(tree), self.violations(tree)
        length = self.evidence.length(tree, fitted.loss, fitted.r_factor)
        length += NODE_COST * limits.extra_cost(tree) if limits else 0
        return Candidate(length + VIOLATION_COST * len(violations), fitted, size, not violations)

    def _resimplified(self, candidate: Candidate) -> Candidate:
        smaller = self.smallest_form(candidate.tree)
        return self.settle(smaller) if self.size(smaller) < candidate.size else candidate

    def _equivalent_forms(self, tree: Node) -> list[Node]:
        if not (self.options.polish and (template := self.knowledge.template)):
            return self._rewritten(tree) if self.options.polish else []

        def smallest(part: Node) -> Node:
            return min([*self._rewritten(part), part], key=lambda form: form.size)

        return [template.changed(tree, smallest)]

    def _as_published(self, tree: Node) -> list[Node]:
        forms = () if self.knowledge.template else as_published(tree, self.evidence.problem.columns)
        return list(filter(self.uses_allowed_operators, forms))

    def _rewritten(self, tree: Node) -> list[Node]:
        if tree in self._rewrites:
            return self._rewrites[tree]
        columns = self.evidence.problem.columns
        forms = rewrites(with_linear_indicators(tree, self._indicators), columns)
        # A change of variables leaves ratios of columns inside sums, and so may an exact law.
        has_ratios = self.knowledge.substitutions or _has_ratio_in_a_sum(tree)
        if has_ratios or self.evidence.is_exact(self.evidence.loss(tree)):
            forms += rewrites(cleared(tree, (columns >= 0).all(axis=1)), columns)
        return self._rewrites.setdefault(tree, list(filter(self.uses_allowed_operators, forms)))

    @functools.cached_property
    def _indicators(self) -> set[int]:
        problem = self.evidence.problem
        columns = enumerate(problem.columns[: len(problem.names)])
        return {c for c, column in columns if np.isin(column, (0, 1)).all() and np.ptp(column)}

    def _is_allowed(self, node: Node) -> bool:
        if not node.children or node.token in self._allowed:
            return True
        exponent, step = node.children[-1], 0.5 if op.SQRT.token in self._allowed else 1
        is_fixed_power = node.token == op.POW.token and exponent.token == op.FROZEN
        return is_fixed_power and exponent.value % step == 0

    def _swaps(self, best: Candidate) -> Iterator[Node]:
        """One function replaced by another, which the search's few rows may not have told apart."""
        if self.evidence.is_exact(best.fitted.loss):
            return
        yield from self.limiting_forms(tree := self.thawed(best.tree))
        if not self.knowledge.template:
            rounded = [with_round_exponents(tree)] * self.options.snap
            nearby = (other for other in (*with_other_tails(tree), *rounded) if other != tree)
            yield from filter(self.uses_allowed_operators, nearby)
        functions = [token for token in sorted(self.options.operators) if op.ARITY[token] == 1]
        for position, node in enumerate(tree.walk()):
            others = [f for f in functions if f != node.token and len(node.children) == 1]
            yield from (tree.replace(position, node._replace(token=token)) for token in others)

    def _cuts(self, tree: Node) -> Iterator[Node]:
        """The tree with one operator replaced by something below it, or by a constant."""
        tree, seen = self.thawed(tree), set()
        some_rows = self.evidence.problem.columns[:, :101]
        for position, node in enumerate(tree.walk()):
            arguments = (child.children[0] for child in node.children if len(child.children) == 1)
            parts = [part for part in (*node.children, *arguments) if not part.is_number]
            if node.children:
                typical = np.median(np.nan_to_num(values(node, some_rows), posinf=1, neginf=-1))
                parts.append(constant(typical))
            for cut in (tree.replace(position, part) for part in parts):
                if skeleton(cut) not in seen:
                    seen.add(skeleton(cut))
                    yield cut


def _has_ratio_in_a_sum(tree: Node) -> bool:
    sums = (node for node in tree.walk() if node.token in (op.ADD.token, op.SUB.token))
    ratios = (node for total in sums for node in total.walk() if node.token == op.DIV.token)
    return len(tree.columns()) > 1 and any(ratio.children[1].columns() for ratio in ratios)


def _with_folded_constants(node: Node) -> Node:
    """exp(c) as a number, whose size the Occam factor can then see."""
    node = node.map_children(_with_folded_constants)
    if node.children and all(child.is_number for child in node.children) and node.free_values():
        return constant(values(node, np.zeros((0, 1)))[0])
    return node


def _without_idle_constants(tree: Node, columns: np.ndarray) -> Node:
    """With 0 for each constant that changes the values only by rounding."""
    expected = values(tree, columns)
    for position in [at for at, node in enumerate(tree.walk()) if node.token == op.CONSTANT]:
        zeroed = tree.replace(position, constant(0))
        tree = zeroed if np.allclose(values(zeroed, columns), expected, 1e-11, 0) else tree
    return tree
