"""Text to trees. The text is only ever read as a formula, never run."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, variable

MAX_NODES = 256
MAX_NESTING = 64
HOLE = -1  # the token of a template's unknown function, which no program holds

_LEXEME = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>[^\W\d]\w*)|(?P<quoted>`(?:[^`]|``)*`)|(?P<sign>\*\*|\S)"
)


class _Lexeme(NamedTuple):
    kind: str
    text: str
    position: int


def parse(text: str, names: Sequence[str] | None = None) -> Node:
    """Reads a formula over the columns `names` (by default x0, x1, ...).

    Numbers become free constants, except whole exponents, which are frozen as `pi` is.
    A name that is not an identifier stands between backticks.
    """
    if names is None:
        names = [f"x{column}" for column in range(op.MAX_COLUMNS)]
    return _Parser(text, names, (), constant).formula()


def parse_named(
    text: str, names: Sequence[str], constants: Collection[str] | None
) -> tuple[Node, list[str]]:
    """Reads a formula whose numbers are frozen, and whose named `constants` are free.

    With None, every name that is no column is a constant. Also returns each free leaf's name.
    """
    parser = _Parser(text, names, constants, frozen)
    return parser.formula(), parser.labels


def parse_template(
    text: str, names: Sequence[str], operators: Collection[int] = ()
) -> tuple[Node, list[str]]:
    """As `parse_named`, but an unknown function of columns is a `HOLE`, and is among the names.

    A built-in name that is not reserved is known only if the search's `operators` hold it.
    """
    parser = _Parser(text, names, None, frozen)
    parser.not_holes = {*op.CORE, *names, *(op.BY_TOKEN[token].name for token in operators)}
    return parser.formula(), parser.labels


class _Parser:
    """Recursive descent with Python's precedence; `^` and `**` both mean a power."""

    not_holes: set[str] | None = None  # None outside a template

    def __init__(
        self,
        text: str,
        names: Sequence[str],
        constants: Collection[str] | None,
        number: Callable[[float], Node],
    ) -> None:
        if not isinstance(text, str):
            raise TypeError(f"A formula must be a string, got {type(text).__name__}.")
        self.text, self.constants, self.number = text, constants, number
        self.columns = {name: column for column, name in enumerate(names)}
        self.labels: list[str] = []
        self.matches = _LEXEME.finditer(text)
        self.nesting = self.operands = 0
        self.next = _Lexeme("start", "", 0)
        self.take()

    def formula(self) -> Node:
        tree = self.sum()
        if self.next.kind != "end":
            raise self.error("expected an operator")
        if tree.size > MAX_NODES:
            raise self.error(f"more than the limit of {MAX_NODES} nodes")
        return tree

    def take(self) -> _Lexeme:
        taken, self.next = self.next, _Lexeme("end", "", len(self.text))
        if match := next(self.matches, None):
            self.next = _Lexeme(str(match.lastgroup), match[0], match.start())
        return taken

    def error(self, cause: str, at: _Lexeme | None = None) -> ValueError:
        shown = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        position = (at or self.next).position + 1
        return ValueError(f"Cannot read the formula {shown!r}: {cause} at position {position}.")

    def expect(self, sign: str) -> None:
        if self.next.text != sign:
            raise self.error(f"expected {sign!r}")
        self.take()

    def sum(self) -> Node:
        tree = self.product()
        while self.next.text in ("+", "-"):
            tree = call(op.BY_NAME[self.take().text], tree, self.product())
        return tree

    def product(self) -> Node:
        tree = self.signed()
        while self.next.text in ("*", "/"):
            tree = call(op.BY_NAME[self.take().text], tree, self.signed())
        return tree

    def signed(self) -> Node:
        self.nesting += 1
        self.operands += 1
        if self.nesting > MAX_NESTING:
            raise self.error(f"nesting past the limit of {MAX_NESTING} levels")
        if self.operands > MAX_NODES:
            raise self.error(f"more than the limit of {MAX_NODES} nodes")
        if self.next.text in ("+", "-"):
            tree = _negated(self.signed()) if self.take().text == "-" else self.signed()
        else:
            tree = self.power()
        self.nesting -= 1
        return tree

    def power(self) -> Node:
        base = self.atom()
        if self.next.text not in ("^", "**"):
            return base
        self.take()
        exponent = self.signed()
        if not (exponent.is_number and exponent.value.is_integer()):
            return call(op.POW, base, exponent)
        if exponent.value in (2, 3):
            return call(op.SQUARE if exponent.value == 2 else op.CUBE, base)
        return call(op.POW, base, frozen(exponent.value))

    def atom(self) -> Node:
        lexeme = self.take()
        if lexeme.kind == "number":
            if math.isinf(float(lexeme.text)):
                raise self.error("a number too large for float64", lexeme)
            return self.number(float(lexeme.text))
        if lexeme.text == "(":
            tree = self.sum()
            self.expect(")")
            return tree
        if lexeme.kind == "name" and self.next.text == "(":
            return self.function(lexeme)
        if lexeme.kind not in ("name", "quoted"):
            raise self.error("expected a number, a name or '('", lexeme)
        name = lexeme.text if lexeme.kind == "name" else lexeme.text[1:-1].replace("``", "`")
        if name in self.columns:
            return variable(self.columns[name])
        if lexeme.text == "pi" and name not in (self.constants or ()):
            return frozen(math.pi)
        if self.constants is None or name in self.constants:
            self.labels.append(name)
            return constant(math.nan)  # so that it is taken for no literal, such as an exponent
        if self.number is frozen:
            known = ", ".join(self.columns)
            raise self.error(f"{name!r} is neither in start nor a column ({known:.200})", lexeme)
        raise self.error(f"unknown name {name!r}", lexeme)

    def function(self, name: _Lexeme) -> Node:
        operator = op.named(name.text)
        may_be_hole = self.not_holes is not None and name.text not in self.not_holes
        if operator is None and not may_be_hole:
            raise self.error(f"unknown function {name.text!r}", name)
        arguments: list[Node] = []
        while not arguments or self.next.text == ",":
            self.take()
            arguments.append(self.sum())
        self.expect(")")
        if may_be_hole and all(argument.token >= op.FIRST_VARIABLE for argument in arguments):
            self.labels.append(name.text)
            return Node(HOLE, tuple(dict.fromkeys(arguments)))
        if operator is None:
            raise self.error(f"the arguments of {name.text!r} must be plain columns", name)
        if len(arguments) != operator.arity:
            count = ("one argument", "two arguments")[operator.arity - 1]
            raise self.error(f"expected {count} for {name.text!r}", name)
        if operator is op.EXP and (inner := _without_minus(arguments[0])):
            return call(op.EXPNEG, inner)
        return call(operator, *arguments)


def _negated(tree: Node) -> Node:
    is_literal = tree.is_number and not math.isnan(tree.value)
    return tree._replace(value=-tree.value) if is_literal else call(op.MUL, frozen(-1), tree)


def _without_minus(tree: Node) -> Node | None:
    """The rest of a product that starts with a bare minus sign."""
    if tree.token not in (op.MUL.token, op.DIV.token):
        return None
    left, right = tree.children
    if tree.token == op.MUL.token and left == frozen(-1):
        return right
    rest = _without_minus(left)
    return Node(tree.token, (rest, right)) if rest else None
