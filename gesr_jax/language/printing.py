"""Trees as text that reads back, here or in Python, to the same values."""

import math
from collections.abc import Sequence

from gesr_jax.language import operators as op
from gesr_jax.language.exact import Exact, exact_form
from gesr_jax.language.tree import Node, call, frozen

SUM, PRODUCT, POWER, ATOM = range(4)  # how tightly a piece of text binds
Piece = tuple[str, int]


class Rounded(float):
    """A number that prints with just these digits, and with its error if it is given one."""

    digits: str
    error: str
    exponent: int  # of the power of ten that multiplies both

    def __new__(cls, digits: str, error: str = "", exponent: int = 0) -> "Rounded":
        number = super().__new__(cls, f"{digits}e{exponent}" if exponent else digits)
        number.digits, number.error, number.exponent = digits, error, exponent
        return number

    def without_error(self) -> "Rounded":
        return Rounded(self.digits, "", self.exponent)

    def __str__(self) -> str:
        text = f"{self.digits} ± {self.error}" if self.error else self.digits
        if not self.exponent:
            return text
        return f"({text})e{self.exponent}" if self.error else f"{text}e{self.exponent}"


def to_text(tree: Node, names: Sequence[str] | None = None) -> str:
    """Prints a tree with every digit of its constants. Columns default to x0, x1, ..."""
    return _piece(tree, names)[0]


def with_printed_signs(tree: Node) -> Node:
    """The same text, from numbers that have the signs it shows: x + 3, and not x - (-3)."""
    tree = tree.map_children(with_printed_signs)
    if tree.token not in (op.ADD.token, op.SUB.token):
        return tree
    first, last = tree.children
    position, leading = 0, last
    while leading.token in (op.MUL.token, op.DIV.token):
        position, leading = position + 1, leading.children[0]
    if not (leading.is_number and leading.value < 0) or leading == frozen(-1):
        return tree
    last = last.replace(position, leading._replace(value=-leading.value))
    return call(op.SUB if tree.token == op.ADD.token else op.ADD, first, last)


def longhand(node: Node) -> Node:
    """`neg(a)`, `inv(a)` and `expneg(a)` as -a, 1/a and exp(-a)."""
    if node.token == op.INV.token:
        return call(op.DIV, frozen(1), *node.children)
    negated = call(op.MUL, frozen(-1), *node.children)
    return negated if node.token == op.NEG.token else call(op.EXP, negated)


def _piece(node: Node, names: Sequence[str] | None) -> Piece:
    def at_least(child: Node, binding: int) -> str:
        text, child_binding = _piece(child, names)
        buried_sign = text.startswith("-") and binding > PRODUCT
        return f"({text})" if child_binding < binding or buried_sign else text

    if node.is_number:
        return _number(node, may_say_pi=names is None or "pi" not in names)
    if not node.children:
        return (f"x{node.column}" if names is None else _quoted(names[node.column])), ATOM
    operator, first, last = op.BY_TOKEN[node.token], node.children[0], node.children[-1]
    match operator:
        case op.ADD | op.SUB:
            right = at_least(last, PRODUCT)
            minus = (operator is op.SUB) != right.startswith("-")
            return f"{at_least(first, SUM)} {'-' if minus else '+'} {right.removeprefix('-')}", SUM
        case op.MUL if first == frozen(-1):
            rest = at_least(last, PRODUCT)
            return (rest[1:] if rest.startswith("-") else f"-{rest}"), PRODUCT
        case op.MUL | op.DIV:
            return f"{at_least(first, PRODUCT)}{operator.name}{at_least(last, POWER)}", PRODUCT
        case op.POW:
            return f"{at_least(first, ATOM)}**{at_least(last, ATOM)}", POWER
        case op.SQUARE | op.CUBE:
            return f"{at_least(first, ATOM)}**{2 if operator is op.SQUARE else 3}", POWER
        case op.NEG | op.INV | op.EXPNEG:
            return _piece(longhand(node), names)
    return f"{operator.name}({', '.join(at_least(child, SUM) for child in node.children)})", ATOM


def _quoted(name: str) -> str:
    return name if name.isidentifier() else "`" + name.replace("`", "``") + "`"


def _number(node: Node, may_say_pi: bool) -> Piece:
    if isinstance(number := node.value, Rounded):
        size = str(Rounded(number.digits.removeprefix("-"), number.error, number.exponent))
        size = f"({size})" if number.error and not number.exponent else size
        return "-" * number.digits.startswith("-") + size, ATOM
    decimal = repr(node.value).removesuffix(".0")
    exact = exact_form(node.value) if node.token == op.FROZEN else None
    if exact is None or len(decimal) <= 7 or (exact.pi_power and not may_say_pi):
        return decimal, ATOM
    text = ("-" if math.copysign(1, node.value) < 0 else "") + _fraction(exact)
    return text, ATOM if text == "pi" else PRODUCT


def _fraction(exact: Exact) -> str:
    def side(integer: int, pi_power: int) -> list[str]:
        pi = {1: ["pi"], 2: ["pi**2"]}.get(pi_power, [])
        return ([str(integer)] if integer != 1 else []) + pi

    above = "*".join(side(exact.numerator, exact.pi_power)) or "1"
    below = side(exact.denominator, -exact.pi_power)
    if not below:
        return above
    return f"{above}/{below[0]}" if len(below) == 1 else f"{above}/({'*'.join(below)})"
