"""Text, SymPy expressions and `Formula`s as one kind of tree, with variables known by name."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from gesr_jax.language import operators as op
from gesr_jax.language.parsing import MAX_NESTING, MAX_NODES, parse
from gesr_jax.language.tree import Node

if TYPE_CHECKING:
    import sympy

    from gesr_jax.results.formula import Formula

FormulaLike: TypeAlias = "Formula | sympy.Expr | str"

NUMBER = "#"
VARIABLE = "$"  # starts a variable's label, so that a column called "sin" is not the function

# Numbers are matched only to be skipped: the "e5" of "1e5" is not a name.
_WORD = re.compile(r"[0-9][0-9.]*(?:[eE][-+]?[0-9]+)?|([^\W\d]\w*)|`((?:[^`]|``)*)`")
_SYMPY_NAMES = {"Abs": "abs", "Min": "min", "Max": "max"}
_SYMPY_POWERS = {2: "square", 3: "cube", 0.5: "sqrt"}


class Tree(NamedTuple):
    label: str  # NUMBER, VARIABLE + name, or a name in the operator table
    children: tuple[Tree, ...] = ()
    value: float = 0.0  # read only under NUMBER

    @property
    def size(self) -> int:
        return sum(1 for _ in self.walk())

    def walk(self) -> Iterator[Tree]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(node.children)


def number(value: float) -> Tree:
    return Tree(NUMBER, (), float(value))


def read(formula: FormulaLike) -> Tree:
    """The formula as written, in binary operators."""
    if isinstance(formula, str):
        names = _names_in(formula)
        return _from_node(parse(formula, names), names)
    if "sympy" in sys.modules and isinstance(formula, sys.modules["sympy"].Expr):
        _check_extent(formula)
        return _from_sympy(formula)
    from gesr_jax.results.formula import Formula

    if isinstance(formula, Formula):
        return _from_node(formula.tree, formula.symbols)
    raise TypeError(
        f"A formula must be a Formula, a SymPy expression or text, got {type(formula).__name__}."
    )


def _names_in(text: str) -> list[str]:
    names: dict[str, None] = {}
    for word in _WORD.finditer(text):
        bare, quoted = word.groups()
        if quoted is not None:
            names[quoted.replace("``", "`")] = None
        elif bare not in (None, "pi"):
            names[bare] = None
        if len(names) > MAX_NODES:
            raise ValueError(f"The formula has more than the limit of {MAX_NODES} nodes.")
    return list(names)


def _from_node(node: Node, names: Sequence[str]) -> Tree:
    if node.is_number:
        return number(node.value)
    if not node.children:
        return Tree(VARIABLE + names[node.column])
    children = tuple(_from_node(child, names) for child in node.children)
    return Tree(op.BY_TOKEN[node.token].name, children)


def _check_extent(expression: Any) -> None:
    """Stops at the limit, since shared subexpressions can make a full count exponential."""
    pending, count = [(expression, 1)], 1
    while pending:
        node, depth = pending.pop()
        count += len(node.args)
        if count > MAX_NODES:
            raise ValueError(f"The formula has more than the limit of {MAX_NODES} nodes.")
        if depth > MAX_NESTING:
            raise ValueError(f"The formula has nesting past the limit of {MAX_NESTING} levels.")
        pending.extend((argument, depth + 1) for argument in node.args)


def _from_sympy(expression: Any) -> Tree:
    """Only looks at the expression: building or evaluating one in SymPy has no time bound."""
    if expression.is_Symbol:
        return Tree(VARIABLE + expression.name)
    if expression.is_Atom:
        return number(expression if expression.is_extended_real else math.nan)
    arguments = [_from_sympy(argument) for argument in expression.args]
    kind = type(expression).__name__
    name = _SYMPY_NAMES.get(kind, kind)
    match name:
        case "Add":
            return _from_terms(arguments)
        case "Mul":
            return _from_factors(arguments)
        case "Pow":
            return _from_power(*arguments)
        case "min" | "max":
            return _chain(name, arguments)
        case "Heaviside":
            return Tree("step", (arguments[0],))
        case "sign":
            negated = Tree("*", (number(-1), arguments[0]))
            return Tree("-", (Tree("step", (arguments[0],)), Tree("step", (negated,))))
        # SymPy brings in the next three by itself, as in Abs(exp(x)) and tan(x + pi/2).
        case "re":
            return arguments[0]
        case "im":
            return number(0)
        case "cot":
            return _from_power(Tree("tan", tuple(arguments)), number(-1))
    if name in op.BY_NAME and op.BY_NAME[name].arity == len(arguments):
        return Tree(name, tuple(arguments))
    raise ValueError(f"The formula uses {kind}, which is not one of gesr_jax's operators.")


def _chain(label: str, operands: Sequence[Tree]) -> Tree:
    return reduce(lambda left, right: Tree(label, (left, right)), operands)


def _from_terms(terms: Sequence[Tree]) -> Tree:
    def is_negated(term: Tree) -> bool:
        return term.label == "*" and term.children[0] == number(-1)

    total, *rest = sorted(terms, key=is_negated)
    for term in rest:
        sign, operand = ("-", term.children[1]) if is_negated(term) else ("+", term)
        total = Tree(sign, (total, operand))
    return total


def _from_factors(factors: Sequence[Tree]) -> Tree:
    if factors[0] == number(-1):
        return Tree("*", (factors[0], _from_factors(factors[1:]))) if factors[1:] else factors[0]
    above, below = [], []
    for factor in factors:
        if factor.label == "/" and factor.children[0] == number(1):
            below.append(factor.children[1])
        else:
            above.append(factor)
    return _chain("/", [_chain("*", above or [number(1)]), *below])


def _from_power(base: Tree, exponent: Tree) -> Tree:
    if exponent.label == NUMBER:
        if exponent.value < 0:
            return Tree("/", (number(1), _from_power(base, number(-exponent.value))))
        if exponent.value == 1:
            return base
        if exponent.value in _SYMPY_POWERS:
            return Tree(_SYMPY_POWERS[exponent.value], (base,))
    return Tree("^", (base, exponent))
