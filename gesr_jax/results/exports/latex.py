"""Formulas as LaTeX, laid out as they are printed. It needs amsmath."""

import re
import unicodedata
from collections.abc import Sequence

from gesr_jax.language import operators as op
from gesr_jax.language.exact import exact_form
from gesr_jax.language.printing import ATOM, POWER, PRODUCT, SUM, Piece, Rounded, longhand
from gesr_jax.language.tree import Node, frozen

_GREEK = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa"),
    *("lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi"),
    *("omega", "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"),
)
_ESCAPES = {character: "\\" + character for character in "#$%&_{} "} | {
    "\\": r"\backslash{}",
    "^": r"\wedge{}",
    "~": r"\sim{}",
    "²": "{}^{2}",
    "³": "{}^{3}",
    "°": r"{}^{\circ}",
}


def to_latex(tree: Node, names: Sequence[str], digits: int | None = None) -> str:
    return _Typesetter(names, digits).piece(tree)[0]


def symbol(name: str) -> str:
    """A column's name. Whatever it holds, it stays text."""
    # A column named pi must not pass for the number.
    if name != "pi" and (parts := re.fullmatch(r"([^\W\d_]+)(?:_([^\W_]+)|([0-9]+))?", name)):
        index = parts[2] or parts[3]
        return _word(parts[1]) + (f"_{{{_word(index)}}}" if index else "")
    text = rf"\mathit{{{''.join(map(_character, name))}}}" if name else ""
    return text if name.isidentifier() else rf"\left[{text}\right]"


def number(value: float, digits: int | None = None) -> str:
    text = repr(value).removesuffix(".0") if digits is None else f"{value:.{digits}g}"
    if not text[-1].isdigit():
        return text.replace("inf", r"\infty").replace("nan", r"\mathrm{undefined}")
    mantissa, _, exponent = text.partition("e")
    if not exponent:
        return mantissa
    factor = mantissa[:-1] if mantissa in ("1", "-1") else mantissa + r" \times "
    return f"{factor}10^{{{int(exponent)}}}"


def cases(pieces: Sequence[str], conditions: Sequence[str]) -> str:
    rows = (
        rf"{piece} & \text{{for }} {when}" for piece, when in zip(pieces, conditions, strict=True)
    )
    return r"\begin{cases} " + r" \\ ".join(rows) + r" \end{cases}"


def _rounded(number: Rounded) -> Piece:
    sign, size = "-" * number.digits.startswith("-"), number.digits.removeprefix("-")
    size = rf"\left({size} \pm {number.error}\right)" if number.error else size
    if not number.exponent:
        return sign + size.replace("inf", r"\infty"), ATOM
    return rf"{sign}{size} \times 10^{{{number.exponent}}}", PRODUCT


def _word(word: str) -> str:
    if word in _GREEK:
        return "\\" + word
    text = "".join(map(_character, word))
    return text if len(word) == 1 or word.isdecimal() else rf"\mathit{{{text}}}"


def _character(character: str) -> str:
    if character.isspace() or not character.isprintable():
        return _ESCAPES[" "]
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    words = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "").split()
    letter = words[-1].replace("LAMDA", "LAMBDA").lower() if words[:1] == ["GREEK"] else ""
    letter = letter.capitalize() if "CAPITAL" in words else letter
    return f"{{\\{letter}}}" if letter in _GREEK else rf"\text{{{character}}}"


class _Typesetter:
    def __init__(self, names: Sequence[str], digits: int | None) -> None:
        self.names, self.digits = names, digits

    def at_least(self, node: Node, binding: int) -> str:
        text, piece_binding = self.piece(node)
        needs_brackets = piece_binding < binding or (text.startswith("-") and binding > PRODUCT)
        return rf"\left({text}\right)" if needs_brackets else text

    def piece(self, node: Node) -> Piece:
        if node.is_number:
            return self._number(node)
        if not node.children:
            return symbol(self.names[node.column]), ATOM
        operator, first, last = op.BY_TOKEN[node.token], node.children[0], node.children[-1]
        match operator:
            case op.ADD | op.SUB:
                right = self.at_least(last, PRODUCT)
                sign = "-" if (operator is op.SUB) != right.startswith("-") else "+"
                return f"{self.at_least(first, SUM)} {sign} {right.removeprefix('-')}", SUM
            case op.MUL:
                return self._product(first, last), PRODUCT
            case op.DIV:
                above, binding = self.piece(first)
                sign = "-" * (above.startswith("-") and binding > SUM)
                return rf"{sign}\frac{{{above[len(sign) :]}}}{{{self.piece(last)[0]}}}", PRODUCT
            case op.POW | op.SQUARE | op.CUBE:
                power = {op.SQUARE: "2", op.CUBE: "3"}.get(operator) or self.piece(last)[0]
                return f"{self.at_least(first, ATOM)}^{{{power}}}", POWER
            case op.NEG | op.INV | op.EXPNEG:
                return self.piece(longhand(node))
        form = operator.latex or rf"\operatorname{{{''.join(map(_character, operator.name))}}}"
        form += "" if "%s" in form else r"\left(%s\right)"
        arguments = ", ".join(self.piece(child)[0] for child in node.children)
        return form % arguments, ATOM if form.startswith(r"\left") else POWER

    def _product(self, first: Node, last: Node) -> str:
        right = self.at_least(last, PRODUCT)
        if first == frozen(-1):
            return right[1:] if right.startswith("-") else f"-{right}"
        right = rf"\left({right}\right)" if right.startswith("-") else right
        # Side by side, 2 and 3 would read as 23, and 2 and 1/3 as a mixed number.
        sign = r" \cdot " if right[0].isdigit() or right.startswith(r"\frac") else r" \, "
        return self.at_least(first, PRODUCT) + sign + right

    def _number(self, node: Node) -> Piece:
        if isinstance(node.value, Rounded):
            return _rounded(node.value)
        exact = exact_form(node.value) if node.token == op.FROZEN else None
        if exact is None or len(repr(node.value).removesuffix(".0")) <= 7:
            text = number(node.value, None if exact else self.digits)
            return text, PRODUCT if "^" in text else ATOM

        def side(integer: int, pi_power: int) -> str:
            pi = {1: r"\pi", 2: r"\pi^{2}"}.get(pi_power, "")
            return pi if integer == 1 and pi else f"{integer}{pi}"

        above = side(exact.numerator, exact.pi_power)
        below = side(exact.denominator, -exact.pi_power)
        text = "-" * (node.value < 0) + (above if below == "1" else rf"\frac{{{above}}}{{{below}}}")
        return text, ATOM if text == r"\pi" else PRODUCT
