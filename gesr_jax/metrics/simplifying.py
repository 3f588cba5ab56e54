"""A stand-in for `sympy.simplify` whose work is counted, and so bounded.

Variables are real, and a rewrite may hold only where both of its sides are defined.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.metrics import terms as t
from gesr_jax.metrics.reading import NUMBER, VARIABLE, Tree
from gesr_jax.metrics.terms import GROUP, ONE, ZERO, Atom, Sum, Term

PRECISION = 15
MAX_TERMS = 32  # a product that would have more is left as a product
MAX_EXPANDED_NODES = 256
MAX_WORK = 20_000  # nodes handled while multiplying out and dividing
UNDEFINED = t.lone("undefined")

_POWERS = {"square": Fraction(2), "cube": Fraction(3), "sqrt": Fraction(1, 2)}
_PARITY = {"cos": 1} | dict.fromkeys(("sin", "tan", "tanh", "asin", "atan", "erf"), -1)

Factor = tuple[Sum, Fraction]  # with its exponent
Powers = dict[Atom, Fraction]


class _TooMuchWork(Exception):
    pass


def simplified(tree: Tree, precision: int = PRECISION, drops_small: bool = True) -> Sum:
    """The formula multiplied out or, if that is too large, with its products left standing."""
    if not (isinstance(precision, int | np.integer) and 1 <= precision <= PRECISION):
        raise ValueError(f"precision must be a whole number from 1 to 15, got {precision!r}.")
    try:
        try:
            form = _Simplifier(int(precision), drops_small, expands=True).tidy_form(tree)
            if t.as_tree(form).size <= MAX_EXPANDED_NODES:
                return form
        except _TooMuchWork:
            pass  # starting again, since where the work ran out depends on the order of writing
        return _Simplifier(int(precision), drops_small, expands=False).tidy_form(tree)
    except t.Undefined:
        return UNDEFINED


class _Simplifier:
    def __init__(self, precision: int, drops_small: bool, expands: bool) -> None:
        self.negligible = Fraction(1, 10**precision)
        self.drops_small = drops_small
        self.expands = expands
        self.work = 0

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise _TooMuchWork

    def tidy_form(self, tree: Tree) -> Sum:
        return self.tidy(self.form(tree))

    def tidy(self, form: Sum) -> Sum:
        """Drops negligible terms, and makes whole the numbers that are so within the precision."""
        # Small must also mean small beside the other terms, or 6.6e-34*f would vanish.
        floor = self.negligible * min(ONE, max((abs(c) for _, c in form), default=ONE))
        return t.collected(
            (tuple((base, self.snap(power)) for base, power in factors), self.snap(coefficient))
            for factors, coefficient in form
            if abs(coefficient) >= floor or not self.drops_small
        )

    def snap(self, value: Fraction) -> Fraction:
        if value.denominator == 1:
            return value
        whole = round(value)
        return Fraction(whole) if abs(value - whole) < 5 * self.negligible * abs(whole) else value

    def form(self, tree: Tree) -> Sum:
        if tree.label == NUMBER:
            return t.constant(t.as_fraction(tree.value))
        if not tree.children:
            return t.lone(tree.label)
        if tree.label in ("+", "-"):
            return self.add(self.terms(tree))
        if tree.label in ("*", "/", "^", *_POWERS):
            return self.multiply(self.factors(tree, ONE))
        return self.function(tree.label, *map(self.tidy_form, tree.children))

    def terms(self, tree: Tree) -> Iterator[Term]:
        pending = [(tree, ONE)]
        while pending:
            node, sign = pending.pop()
            if node.label in ("+", "-"):
                left, right = node.children
                pending += [(left, sign), (right, sign if node.label == "+" else -sign)]
            else:
                yield from t.scaled(self.form(node), sign)

    def factors(self, tree: Tree, power: Fraction) -> Iterator[Factor]:
        """All of a product at once, so that its grouping cannot decide what is multiplied out."""
        first = tree.children[0] if tree.children else tree
        if tree.label in ("*", "/"):
            yield from self.factors(first, power)
            yield from self.factors(tree.children[1], power if tree.label == "*" else -power)
        elif tree.label == "^" or tree.label in _POWERS:
            fixed_power = _POWERS.get(tree.label)
            exponent = t.constant(fixed_power) if fixed_power else self.tidy_form(tree.children[1])
            value = t.constant_term(exponent)
            if not t.is_constant(exponent):
                yield self.variable_power(self.tidy_form(first), exponent), power
            elif value.denominator == 1:
                yield from self.factors(first, t.bounded(power * value))
            else:
                yield self.multiply([(self.form(first), value)]), power
        else:
            yield self.form(tree), power

    def variable_power(self, base: Sum, exponent: Sum) -> Sum:
        if t.is_constant(base) and t.constant_term(base) > 0:
            return self.exp(t.scaled(exponent, t.constant_term(self.function("log", base))))
        return t.lone("^", base, exponent)

    def add(self, terms: Iterable[Term]) -> Sum:
        form = _without_pythagoras(t.collected(terms))
        return self.cancel(form) if self.expands else form

    def cancel(self, form: Sum) -> Sum:
        """Divides out each denominator that the terms above it are a multiple of."""
        above: dict[Atom, list[Term]] = defaultdict(list)
        kept: list[Term] = []
        for term in form:
            below = [base for base, power in term[0] if base.label == GROUP and power == -1]
            (above[below[0]] if below else kept).append(term)
        for below_atom, terms in above.items():
            divisor, result = below_atom.arguments[0], None
            if 1 < len(terms) <= MAX_TERMS:
                dividend = t.collected((t.shifted(f, [(below_atom, ONE)]), c) for f, c in terms)
                self.spend(4 * (t.weight(dividend) + t.weight(divisor)))
                result = t.quotient(dividend, divisor)
            if result is None:
                kept += terms
            else:
                kept += [new for term in result for new in self.multiply([((term,), ONE)])]
        return t.collected(kept) if above else form

    def multiply(self, factors: Iterable[Factor]) -> Sum:
        powers: Powers = defaultdict(Fraction)
        coefficient = ONE
        for form, power in factors:
            coefficient = t.bounded(coefficient * self.absorb(powers, self.tidy(form), power))
        if not coefficient:
            return ()
        if self.expands and list((below := _take_sums(powers, -1)).values()) != [1]:
            divisor = self.expand(t.constant(ONE), below)
            coefficient *= self.absorb(powers, divisor, -ONE)
        elif self.expands:
            powers.update(dict.fromkeys(below, -ONE))
        _merge_functions(powers)
        above = _take_sums(powers, 1) if self.expands else {}
        rest = t.monomial(powers)
        if group := t.only_atom(rest, GROUP):
            return self.expand(t.scaled(group.arguments[0], coefficient), above)
        return self.expand(((rest, coefficient),), above)

    def absorb(self, powers: Powers, form: Sum, power: Fraction) -> Fraction:
        """Adds the factors of form**power to `powers`, and returns its coefficient."""
        whole = power.denominator == 1
        if t.is_constant(form):
            return t.raised(t.constant_term(form), power)
        if len(form) == 1 and (whole or form[0][1] > 0):
            for base, multiplicity in form[0][0]:
                loses_sign = not whole and multiplicity % 2 == 0 and base.label != "abs"
                inner = (
                    base.arguments[0]
                    if base.label == GROUP
                    else t.lone(base.label, *base.arguments)
                )
                powers[Atom("abs", (inner,)) if loses_sign else base] += multiplicity * power
            return t.raised(form[0][1], power)
        if whole and power < 0:
            form, common = _without_common_variables(form)
            for base, multiplicity in common:
                powers[base] += multiplicity * power
        lead = form[-1][1] if whole else abs(form[-1][1])
        powers[Atom(GROUP, (t.scaled(form, 1 / lead),))] += power
        return t.raised(lead, power)

    def expand(self, form: Sum, sums: dict[Atom, int]) -> Sum:
        for group, count in sorted(sums.items()):
            for _ in range(count):
                pairs = [((a,), (b,)) for a in form for b in group.arguments[0]]
                self.spend(sum(t.weight(a) + t.weight(b) + 4 for a, b in pairs))
                products = [self.multiply([(a, ONE), (b, ONE)]) for a, b in pairs]
                form = t.collected(term for product in products for term in product)
        return self.add(form) if sums else form

    def function(self, label: str, *arguments: Sum) -> Sum:
        if all(map(t.is_constant, arguments)):
            return _folded(label, arguments)
        argument = arguments[0]
        match label:
            case "exp" | "expneg":
                return self.exp(argument if label == "exp" else t.scaled(argument, -ONE))
            case "log":
                return self.log(argument)
            case "relu":
                return t.lone("max", (), argument)
            case "min" | "max":
                return argument if argument == arguments[1] else t.lone(label, *sorted(arguments))
            case "abs":
                lead = argument[-1][1]
                unit = t.scaled(argument, 1 / lead)
                plain = len(unit) == 1 and all(
                    base.label in ("abs", "exp") or power % 2 == 0 or power.denominator > 1
                    for base, power in unit[0][0]
                )
                return t.scaled(unit if plain else t.lone("abs", unit), abs(lead))
        if label in _PARITY and argument[-1][1] < 0:
            return t.scaled(
                self.function(label, t.scaled(argument, -ONE)), Fraction(_PARITY[label])
            )
        return _wave(label, argument) if label in ("sin", "cos") else t.lone(label, *arguments)

    def exp(self, argument: Sum) -> Sum:
        factors, kept = [], []
        for monomial, coefficient in argument:
            if not monomial and abs(coefficient) < 300:  # larger, the factor might overflow
                factors.append((_folded("exp", (t.constant(coefficient),)), ONE))
            elif logarithm := t.only_atom(monomial, "log"):
                factors.append((logarithm.arguments[0], coefficient))
            else:
                kept.append((monomial, coefficient))
        return self.multiply([*factors, (t.lone("exp", tuple(kept)), ONE)])

    def log(self, argument: Sum) -> Sum:
        lead = abs(argument[-1][1])
        unit = t.scaled(argument, 1 / lead)
        offset = _folded("log", (t.constant(lead),))
        if len(unit) == 1 and unit[0][1] == 1 and (inner := t.only_atom(unit[0][0], "exp")):
            return t.collected(offset + inner.arguments[0])
        return t.collected(offset + t.lone("log", unit))


def _folded(label: str, arguments: tuple[Sum, ...]) -> Sum:
    values = [np.float64(t.as_float(t.constant_term(argument))) for argument in arguments]
    if label == "log" and values[0] == 0:
        raise t.Undefined
    with np.errstate(all="ignore"):
        return t.constant(t.as_fraction(op.BY_NAME[label].apply(np, *values)))


def _wave(label: str, argument: Sum) -> Sum:
    """A sine or cosine, without a phase that is a whole number of quarter turns."""
    quarters = t.as_float(t.constant_term(argument)) / (math.pi / 2)
    if not 0.5 < abs(quarters) < 100 or abs(quarters - round(quarters)) > 1e-14 * abs(quarters):
        return t.lone(label, argument)
    turn = (round(quarters) + (label == "cos")) % 4
    return t.scaled(t.lone("cos" if turn % 2 else "sin", argument[1:]), ONE if turn < 2 else -ONE)


def _take_sums(powers: Powers, sign: int) -> dict[Atom, int]:
    """Removes the sums above (1) or below (-1) the line, if their product has few terms."""
    sums = {
        base: abs(power.numerator)
        for base, power in powers.items()
        if base.label == GROUP and power.denominator == 1 and power * sign > 0
    }
    if sum(sums.values()) > MAX_TERMS:
        return {}
    if math.prod(math.comb(len(b.arguments[0]) + n - 1, n) for b, n in sums.items()) > MAX_TERMS:
        return {}
    for base in sums:
        del powers[base]
    return sums


def _merge_functions(powers: Powers) -> None:
    """exp(a)*exp(b) is exp(a + b), abs(a)**2 is a**2, and sin(a)/cos(a) is tan(a)."""
    exponent: list[Term] = []
    for base in [base for base in powers if base.label == "abs" and powers[base] % 2 == 0]:
        inner, power = base.arguments[0], powers.pop(base)
        for factor, multiplicity in (
            inner[0][0] if len(inner) == 1 else [(Atom(GROUP, (inner,)), ONE)]
        ):
            powers[factor] += multiplicity * power
    for base, power in list(powers.items()):
        if base.label == "exp":
            exponent += t.scaled(base.arguments[0], powers.pop(base))
        elif base.label == "sin" and powers.get(cosine := base._replace(label="cos")) == -power:
            del powers[cosine]
            powers[base._replace(label="tan")] += powers.pop(base)
    if total := t.collected(exponent):
        powers[Atom("exp", (total,))] = ONE


def _without_common_variables(form: Sum) -> tuple[Sum, t.Monomial]:
    rows = [dict(factors) for factors, _ in form]
    variables = {base for row in rows for base in row if base.label.startswith(VARIABLE)}
    common = t.monomial({base: min(row.get(base, ZERO) for row in rows) for base in variables})
    inverse = [(base, -power) for base, power in common]
    return t.collected((t.shifted(factors, inverse), c) for factors, c in form), common


def _without_pythagoras(form: Sum) -> Sum:
    """Replaces a*sin(u)**2 + a*cos(u)**2 by a."""
    terms, merged = dict(form), []
    for factors, coefficient in form:
        for sine in [base for base, power in factors if base.label == "sin" and power >= 2]:
            rest = t.shifted(factors, [(sine, Fraction(-2))])
            partner = t.shifted(rest, [(sine._replace(label="cos"), Fraction(2))])
            if factors in terms and terms.get(partner) == coefficient:
                del terms[factors], terms[partner]
                merged.append((rest, coefficient))
    return t.collected([*terms.items(), *merged]) if merged else form
