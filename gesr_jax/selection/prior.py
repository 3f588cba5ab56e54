"""The prior probability of a formula's form, learned from the corpus.

A form is the normal form without its coefficients, so equivalent ways to write a formula share one,
and a free scale on a column or on the target costs no structure. A probabilistic grammar gives each
sum, term and factor its probability within the function that holds it. Sums and terms that the
corpus has whole are likelier than their parts suggest, by Witten-Bell interpolation. So is a
known form in which products of columns stand for single ones, its logarithm, one on a
baseline, and any short form.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from gesr_jax.algebra.normal_form import GROUP, Algebra, Base, Sum, only_base
from gesr_jax.language import operators as op
from gesr_jax.language.exact import DEGREE, DEGREES, exact_form
from gesr_jax.language.tree import Node
from gesr_jax.problem.measures import NODE_COST
from gesr_jax.selection.corpus import textbook_formulas

ROOT, VARIABLE = -1, op.FIRST_VARIABLE  # with the operators' tokens, the contexts and the kinds
COMMON_EXPONENTS, OTHER_FRACTION, FITTED = (1, -1, 2, -2, 0.5, -0.5, 3), 8, 9
FACTOR_KINDS = 200  # about the operators times the classes of exponent
REPEAT = 0.2  # the chance that a term has the form of the one before, as a second peak has
COMPOSED, MOST_REDUCTIONS = 0.3, 48  # that a product in a known form takes one more column
BASELINE = 0.05  # that a known form is measured on top of a constant
LOGARITHM = 0.05  # that the target is the logarithm of a known form, as a pH or a magnitude is
NOVEL, NOVEL_NODE_COST = 0.2, 1.9  # that a law is unlike any in the corpus, and is merely short
NESTING_COST = 3.0  # for each function inside another, in a form that the corpus does not have
COINCIDENCE = 5.0  # nats for an exact coefficient, which a change of units would spoil
LEVEL = 0.2  # of that, for a curve that starts at exactly 0, as many do
MATCHING_UNITS = 0.5  # of that among several columns, which are often given in units that agree
DEGREES_COST = 2.5  # nats for an angle in degrees, and as many again for its half or its double
USUAL_EXPONENTS, EXPONENT_COST = (0.05, 8), 2.0  # and the nats for each factor of e beyond them
NO_LAW = 0.07  # the chance that the target depends on no column, which no textbook records
TIE_BREAK = 0.1  # nats a node, so that of two ways to write one form the shorter is chosen
BASE_COST = 2 * NODE_COST  # so that a rate reads exp(-0.37*x), not 0.69**x or exp(-x)**0.37
UNREADABLE = 1e3  # nats for a formula whose constant part overflows

Form = tuple[Any, ...]  # sorted terms; a term is sorted (kind, exponent, forms of the arguments)
_EXPONENTIALS = (op.EXP.token, op.EXPNEG.token)
WITHOUT_UNIT = (*_EXPONENTIALS, op.SIN.token, op.COS.token, op.TANH.token)
_ALGEBRA = Algebra(lambda base: base.token >= VARIABLE or base.token == op.EXP.token, expand=False)


class _Frequencies:
    """Of events in contexts. What was never seen gets a share that grows with the variety."""

    def __init__(self) -> None:
        self._counts: dict[int, Counter[Hashable]] = defaultdict(Counter)

    def add(self, context: int, event: Hashable) -> None:
        self._counts[context][event] += 1

    def chance(self, context: int, event: Hashable, fallback: float) -> float:
        seen = self._counts.get(context, Counter())
        return (seen[event] + (len(seen) + 1) * fallback) / (seen.total() + len(seen) + 1)


class FormGrammar:
    def __init__(self, forms: Iterable[Form]) -> None:
        self._sums, self._terms, self._factors = _Frequencies(), _Frequencies(), _Frequencies()
        self._term_counts, self._factor_counts = _Frequencies(), _Frequencies()
        self._anywhere = _Frequencies()
        self.chance = functools.lru_cache(1 << 14)(self._chance_of_sum)
        self.cost = functools.lru_cache(1 << 14)(self._cost)
        for form in forms:
            self._learn(form, ROOT)

    def _cost(self, form: Form) -> float:
        """Minus the log probability of a whole formula, which may come about in several ways."""
        composed = self._chance_as_known(form, first=1)
        if form[0] == () and len(form) > 1:
            composed += BASELINE * self._chance_as_known(form[1:])
        if inner := _under_logarithm(form):
            composed += LOGARITHM * self._chance_as_known(inner)
        known, novel = self._sums.chance(ROOT, form, 0), math.exp(-NOVEL_NODE_COST * _nodes(form))
        unknown = (1 - NOVEL) * (self.chance(form, ROOT) - known) + NOVEL * novel
        unknown *= math.exp(-NESTING_COST * _nestings(form))
        return -math.log(max((1 - NOVEL) * known + composed + unknown, 1e-300))

    def _chance_as_known(self, form: Form, first: int = 0) -> float:
        reduced = itertools.islice(self._reductions(form), first, MOST_REDUCTIONS)
        return sum(self._sums.chance(ROOT, plain, 0) * chance for plain, chance in reduced)

    def _reductions(self, form: Form) -> Iterator[tuple[Form, float]]:
        """Itself, and then with columns taken out of its products, and the chance of those."""
        for terms in itertools.product(*map(self._term_reductions, form)):
            yield tuple(sorted(term for term, _ in terms)), math.prod(c for _, c in terms)

    def _term_reductions(self, term: Form) -> list[tuple[Form, float]]:
        choices: list[list[tuple[Any, float]]] = []
        for kind, exponent, arguments in term:
            if kind == VARIABLE:
                chance = COMPOSED * self._chance_of_factor(kind, exponent, ROOT)
                choices.append([((kind, exponent, ()), 1.0), (None, chance)])
            elif len(arguments) == 1:
                inner = itertools.islice(self._reductions(arguments[0]), MOST_REDUCTIONS)
                choices.append([((kind, exponent, (form,)), chance) for form, chance in inner])
            else:
                choices.append([((kind, exponent, arguments), 1.0)])
        found: dict[Form, float] = {}
        for factors in itertools.islice(itertools.product(*choices), MOST_REDUCTIONS):
            if (kept := tuple(sorted(factor for factor, _ in factors if factor))) or not term:
                found.setdefault(kept, math.prod(chance for _, chance in factors))
        return list(found.items())

    def _learn(self, form: Form, context: int) -> None:
        self._sums.add(context, form)
        self._term_counts.add(context, (len(form), () in form))
        for term in filter(None, form):
            self._terms.add(context, term)
            self._factor_counts.add(context, len(term))
            for kind, exponent, arguments in term:
                self._factors.add(context, (kind, exponent))
                self._anywhere.add(ROOT, (kind, exponent))
                for argument in arguments:
                    self._learn(argument, kind)

    def _chance_of_sum(self, form: Form, context: int) -> float:
        chance = self._term_counts.chance(context, (len(form), () in form), 0.2 * 0.7 ** len(form))
        terms = list(filter(None, form))
        for index, term in enumerate(terms):
            fresh = self._chance_of_term(term, context)
            chance *= (1 - REPEAT) * fresh + REPEAT * (term == terms[index - 1]) if index else fresh
        return self._sums.chance(context, form, chance * _orders(terms))

    def _chance_of_term(self, term: Form, context: int) -> float:
        chance = self._factor_counts.chance(context, len(term), 0.5 ** len(term)) * _orders(term)
        for kind, exponent, arguments in term:
            chance *= self._chance_of_factor(kind, exponent, context)
            chance *= math.prod(self.chance(argument, kind) for argument in arguments)
        return self._terms.chance(context, term, chance)

    def _chance_of_factor(self, kind: int, exponent: float, context: int) -> float:
        anywhere = self._anywhere.chance(ROOT, (kind, exponent), 1 / FACTOR_KINDS)
        return self._factors.chance(context, (kind, exponent), anywhere)


@functools.cache
def science_grammar() -> FormGrammar:
    sums = filter(None, map(_normal_form, textbook_formulas()))
    return FormGrammar(map(_form, sums))


def form_of(tree: Node, is_exact: bool = False) -> Form | None:
    total = _normal_form(tree)
    return None if total is None else _form(total, is_exact)


def hypothesis_of(tree: Node) -> Hashable:
    """Alike for formulas that differ only in their coefficients, unless terms share one."""
    if (total := _normal_form(tree)) is None:
        return tree
    sizes = [abs(c) for _, c in total if abs(c) != 1]
    return _form(total, is_exact=True), len(sizes) - len(set(sizes))


@functools.lru_cache(1 << 12)
def prior_cost(tree: Node, columns: int) -> float:
    """Minus the log prior, in nats, for a table with so many columns to choose from."""
    if (total := _normal_form(tree)) is None:
        return UNREADABLE
    if not tree.columns():
        return -math.log(NO_LAW)
    used, uses = len(tree.columns()), _uses(form := _form(total))
    choices = math.comb(max(columns, used), used) * used ** max(uses - used, 0)
    # A spelling such as exp(-x)*exp(0.2*x) would hide a constant's size from the Occam factor.
    repeats = max(sum(node.token >= VARIABLE for node in tree.walk()) - uses, 0)
    coincidences = _coincidences(total, ROOT) + repeats
    return math.log(choices) + science_grammar().cost(form) + COINCIDENCE * coincidences


@functools.lru_cache(1 << 12)
def cost_of_details(tree: Node, rows: int) -> float:
    """What a form leaves open: its exact numbers, its thresholds, and how it is written."""
    cost = TIE_BREAK * tree.size  # a threshold pays log N, of which half is its Occam factor
    for node in (node for node in tree.walk() if node.children):
        is_power = node.token in (op.SQUARE.token, op.CUBE.token, op.SQRT.token)
        cost += BASE_COST * (is_power and _takes_in_a_power(node.children[0]))
        is_step = node.token == op.STEP.token
        cost += BASE_COST * is_rate_as_base(node) + 0.5 * math.log(rows) * is_step
        if node.token == op.POW.token and (power := abs(node.children[1].value)):
            low, high = USUAL_EXPONENTS
            cost += EXPONENT_COST * math.log(max(low / power, power / high, 1))
        for place, number in enumerate(node.children):
            if number.token != op.FROZEN or abs(number.value) == 1:
                continue
            is_exponent = node.token == op.POW.token and place == 1
            is_common = is_exponent and number.value in COMMON_EXPONENTS
            if not is_common and (exact := exact_form(number.value)) and exact not in DEGREES:
                cost += exact.cost + COINCIDENCE * (not is_exponent or bool(exact.pi_power))
    numbers = {exact_form(node.value) for node in tree.walk() if node.token == op.FROZEN}
    return cost + sum(DEGREES_COST * (1 + (each != DEGREE)) for each in numbers & {*DEGREES})


def _takes_in_a_power(node: Node) -> bool:
    """exp(a*x)**2 is another exponential, and sin(a*x)**2 another wave."""
    is_wave = node.token in (op.SIN.token, op.COS.token) and bool(node.free_values())
    return is_wave or node.token in _EXPONENTIALS


def is_rate_as_base(node: Node) -> bool:
    return node.token == op.POW.token and node.children[0].token in (op.CONSTANT, *_EXPONENTIALS)


@functools.lru_cache(1 << 12)
@np.errstate(all="ignore")
def _normal_form(tree: Node) -> Sum | None:
    try:
        return _ALGEBRA.read(tree)
    except (ArithmeticError, ValueError):
        return None


def _form(total: Sum, is_exact: bool = False) -> Form:
    """Unless `is_exact`, all columns are alike, and so are sine and cosine, and rare exponents."""

    def factor(base: Base, exponent: Any) -> Form:
        kind = op.SIN.token if base.token == op.COS.token else min(base.token, VARIABLE)
        if 12 * exponent % 1:
            exponent = FITTED
        elif not (is_exact or exponent in COMMON_EXPONENTS):
            exponent = OTHER_FRACTION
        arguments = tuple(_form(argument, is_exact) for argument in base.arguments)
        return base.token if is_exact else kind, exponent, arguments

    terms = (tuple(sorted(factor(*pair) for pair in product)) for product, _ in total)
    return tuple(sorted(terms)) or ((),)


def _under_logarithm(form: Form) -> Form | None:
    """The u of a*log(u) + b, if it is a sum. Other logarithms fall apart into simple ones."""
    match [term for term in form if term]:
        case [[(op.LOG.token, 1, [inner])]] if len(inner) > 1:
            return tuple(inner)
    return None


def _orders(parts: Iterable[Form]) -> float:
    """In how many orders they could have been written."""
    counts = Counter(parts)
    return math.factorial(counts.total()) / math.prod(map(math.factorial, counts.values()))


def _nodes(form: Form) -> float:
    """About those of its tree, without coefficients. A function or a rare power counts for more."""
    count = len(form) - 1.0 + (() in form)
    for term in filter(None, form):
        count += len(term) - 1
        for kind, exponent, arguments in term:
            count += (kind == VARIABLE) + sum(map(_nodes, arguments))
            count += 2 * (GROUP < kind < VARIABLE)
            count += (abs(exponent) != 1) + (exponent >= OTHER_FRACTION)
    return count


def _nestings(form: Form, depth: int = 0) -> int:
    """A power with a column in its exponent counts as three functions, a fitted power as one."""
    count = 0
    for kind, exponent, arguments in (factor for term in form for factor in term):
        levels = (GROUP < kind < VARIABLE) + 2 * (kind == op.POW.token) + (exponent == FITTED)
        count += max(levels - (depth == 0), 0)
        count += sum(_nestings(argument, depth + levels) for argument in arguments)
    return count


def _uses(form: Form) -> int:
    factors = (factor for term in form for factor in term)
    return sum((kind == VARIABLE) + sum(map(_uses, arguments)) for kind, _, arguments in factors)


def _coincidences(total: Sum, context: int) -> float:
    """The terms with a unit that have no coefficient of their own to convert it."""
    terms = _without_levels(total) if context == ROOT else total
    bare = [product for product, coefficient in terms if abs(coefficient) == 1]
    count = sum(any(base.token >= VARIABLE for base, _ in product) for product in bare)
    if context == ROOT:
        count = len(bare)
    elif context == GROUP or (context == op.LOG.token and len(total) == 1):
        count = min(count, max(len(bare) - 1, 0))  # one coefficient stands outside
    # Like terms may share a coefficient, as two decays do that cancel at the start.
    shared = {(abs(c), _form(((product, c),), True)) for product, c in terms if abs(c) != 1}
    count += len(shared) - len({size for size, _ in shared})
    # In other units, the logarithm of a column would have a constant beside it.
    logarithms = (only_base(product, op.LOG.token) for product, _ in total)
    is_bare = (
        log and len(inner := log.arguments[0]) == 1 and inner[0][1] == 1 for log in logarithms
    )
    count += any(is_bare) and all(product for product, _ in total)
    bases = (base for product, _ in total for base, _ in product)
    weight = MATCHING_UNITS if len(_columns(total)) > 1 else 1
    below = (_coincidences(inner, base.token) for base in bases for inner in base.arguments)
    return weight * count + LEVEL * (len(total) - len(terms)) + sum(below)


def _without_levels(total: Sum) -> Sum:
    """Without the a of a*(1 - exp(-b*x)), which equals the other coefficient in any units."""
    cofactors = ((tuple(f for f in p if f[0].token not in WITHOUT_UNIT), p, c) for p, c in total)
    levels = {(cofactor, abs(c)) for cofactor, product, c in cofactors if cofactor != product}
    return tuple((product, c) for product, c in total if (product, abs(c)) not in levels)


def _columns(total: Sum) -> set[int]:
    bases = [base for product, _ in total for base, _ in product]
    inner = (_columns(argument) for base in bases for argument in base.arguments)
    return {base.token for base in bases if base.token >= VARIABLE}.union(*inner)
