"""The token ids and the one table that gives each operator its meaning.

A new operator is a row here and a row in kernels/src/operators.h.
"""

import contextlib
import contextvars
import importlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

# Token ids are stored in results and weights, so none of them may ever change.
PAD = 0
CONSTANT = 1  # fitted
FROZEN = 2  # a constant that no fit moves: an integer exponent, a snapped or known value
# By arity. New built-in operators take these ids from the top, and custom ones from the bottom.
CUSTOM_IDS = {1: range(32, 48), 2: range(48, 64)}
FIRST_VARIABLE = 64  # column j is FIRST_VARIABLE + j
MAX_COLUMNS = 256
VOCABULARY = FIRST_VARIABLE + MAX_COLUMNS


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operator. `xp` is NumPy, JAX or PyTorch, so one definition serves host and device."""

    token: int
    name: str
    arity: int
    apply: Callable[..., Any]  # (xp, *arguments) -> value
    partials: Callable[..., tuple[Any, ...]]  # (xp, value, *arguments) -> a derivative for each
    symbolic: Callable[..., Any]  # (sympy, *arguments) -> expression
    weight: float = 1  # how often it is drawn
    parity: int = 0  # of a function of one argument: 1 even, -1 odd, 0 neither
    power: float | None = None  # it is a**power for a > 0, and `parity` extends it to a < 0
    # The unit rule: arguments of one unit u give u**degree. With None, they must have no unit.
    degree: float | None = None
    is_transcendental: bool = True  # or piecewise; either is priced above arithmetic and roots
    is_periodic: bool = False
    factors: int = 0  # it is zero wherever one of its first so many arguments is
    pole: int | None = None  # the argument at whose zeros it is infinite
    # Exports; by default a call by its name. {m} is the library, and {f} the exported function.
    latex: str = ""  # a command, or a layout around %s
    python: str = ""  # a function without {m} comes from the library's special functions
    torch: str = ""  # where it differs from `python`
    c: str = ""
    c_helper: str = ""  # defines {f}_name


def _special(name: str) -> Callable[..., Any]:
    def apply(xp: Any, a: Any) -> Any:
        home = "scipy.special" if xp is np else "jax.scipy.special"
        return getattr(getattr(xp, "special", None) or importlib.import_module(home), name)(a)

    return apply


def _power_partials(xp: Any, v: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return b * xp.power(a, b - 1), xp.where(a == 0, 0, v * xp.log(a))


def _pick_partials(xp: Any, v: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return xp.where(v == a, 1, 0), xp.where(v == a, 0, 1)


def _step(xp: Any, a: Any) -> Any:
    return xp.maximum(xp.sign(a), 0)  # unlike a comparison, this keeps NaN


def _cbrt(xp: Any, a: Any) -> Any:
    return xp.cbrt(a) if hasattr(xp, "cbrt") else xp.sign(a) * xp.abs(a) ** (1 / 3)


_rows: list[Primitive] = []


def _row(
    token: int, name: str, derivative: Any, value: Any = None, symbolic: Any = None, **facts: Any
) -> Primitive:
    """`value` and `symbolic` are functions, or the libraries' names if those are not `name`."""

    def function(given: Any) -> Any:
        return given if callable(given) else lambda xp, *a: getattr(xp, given or name)(*a)

    arity = derivative.__code__.co_argcount - 2
    partials = derivative if arity == 2 else lambda xp, v, a: (derivative(xp, v, a),)
    if isinstance(value, str):
        facts.setdefault("python", f"{{m}}{value}({'{0}, {1}' if arity == 2 else '{0}'})")
    if "power" in facts:
        facts |= {"degree": facts["power"], "is_transcendental": False}
    _rows.append(
        Primitive(token, name, arity, function(value), partials, function(symbolic), **facts)
    )
    return _rows[-1]


def _infix(token: int, sign: str, derivative: Any, value: Any, **facts: Any) -> Primitive:
    forms = dict.fromkeys(("python", "c"), f"({{0}} {sign} {{1}})")
    return _row(token, sign, derivative, value, value, is_transcendental=False, **forms, **facts)


# fmt: off
ADD = _infix(3, "+", lambda xp, v, a, b: (1, 1), lambda xp, a, b: a + b, weight=3, degree=1)
SUB = _infix(4, "-", lambda xp, v, a, b: (1, -1), lambda xp, a, b: a - b, weight=3, degree=1)
MUL = _infix(5, "*", lambda xp, v, a, b: (b, a), lambda xp, a, b: a * b, weight=5, factors=2)
DIV = _infix(6, "/", lambda xp, v, a, b: (1 / b, -v / b), lambda xp, a, b: a / b,
             weight=4, factors=1, pole=1)
POW = _row(7, "^", _power_partials, "power", lambda sp, a, b: a**b, weight=0.3, factors=1,
           is_transcendental=False, python="({0} ** {1})", c="pow({0}, {1})")
# C's fmin and fmax would hide a NaN.
MIN = _row(8, "min", _pick_partials, "minimum", lambda sp, a, b: sp.Min(a, b, evaluate=False),
           weight=0.5, degree=1, is_transcendental=False, latex=r"\min", c="{f}_min({0}, {1})",
           c_helper="(double a, double b) { return a < b || isnan(a) ? a : b; }")
MAX = _row(9, "max", _pick_partials, "maximum", lambda sp, a, b: sp.Max(a, b, evaluate=False),
           weight=0.5, degree=1, is_transcendental=False, latex=r"\max", c="{f}_max({0}, {1})",
           c_helper="(double a, double b) { return a > b || isnan(a) ? a : b; }")
SQUARE = _row(10, "square", lambda xp, v, a: 2 * a, lambda xp, a: a * a, lambda sp, a: a**2,
              weight=4, parity=1, power=2.0, factors=1, python="({0} ** 2)", c="pow({0}, 2.0)")
CUBE = _row(11, "cube", lambda xp, v, a: 3 * a * a, lambda xp, a: a * a * a, lambda sp, a: a**3,
            parity=-1, power=3.0, factors=1, python="({0} ** 3)", c="pow({0}, 3.0)")
SQRT = _row(12, "sqrt", lambda xp, v, a: 0.5 / v, weight=2, power=0.5, factors=1,
            latex=r"\sqrt{%s}")
EXP = _row(13, "exp", lambda xp, v, a: v, weight=1.2, latex=r"\exp")
EXPNEG = _row(14, "expneg", lambda xp, v, a: -v, lambda xp, a: xp.exp(-a), lambda sp, a: sp.exp(-a),
              weight=0.8, python="{m}exp(-{0})", c="exp(-{0})")
LOG = _row(15, "log", lambda xp, v, a: 1 / a, pole=0, latex=r"\ln")
SIN = _row(16, "sin", lambda xp, v, a: xp.cos(a), weight=2, parity=-1, is_periodic=True,
           latex=r"\sin")
COS = _row(17, "cos", lambda xp, v, a: -xp.sin(a), weight=2, parity=1, is_periodic=True,
           latex=r"\cos")
TAN = _row(18, "tan", lambda xp, v, a: 1 + v * v, weight=0.4, parity=-1, is_periodic=True,
           latex=r"\tan")
TANH = _row(19, "tanh", lambda xp, v, a: 1 - v * v, weight=0.4, parity=-1, latex=r"\tanh")
ABS = _row(20, "abs", lambda xp, v, a: xp.sign(a), symbolic="Abs", weight=0.3, parity=1, degree=1,
           factors=1, latex=r"\left|%s\right|", c="fabs({0})")
ASIN = _row(21, "asin", lambda xp, v, a: 1 / xp.sqrt(1 - a * a), "arcsin", weight=0.3, parity=-1,
            latex=r"\arcsin")
ACOS = _row(22, "acos", lambda xp, v, a: -1 / xp.sqrt(1 - a * a), "arccos", weight=0.3,
            latex=r"\arccos")
ATAN = _row(23, "atan", lambda xp, v, a: 1 / (1 + a * a), "arctan", weight=0.4, parity=-1,
            latex=r"\arctan")
ERF = _row(24, "erf", lambda xp, v, a: 2 / math.sqrt(math.pi) * xp.exp(-a * a), _special("erf"),
           weight=0.3, parity=-1, python="erf({0})")
STEP = _row(25, "step", lambda xp, v, a: 0, _step, lambda sp, a: sp.Heaviside(a, 0), degree=0,
            python="({m}ceil({m}clip({0}, 0, 1)))", c="{f}_step({0})",
            c_helper="(double a) { return isnan(a) ? a : a > 0.0; }")
RELU = _row(26, "relu", lambda xp, v, a: _step(xp, a), lambda xp, a: xp.maximum(a, 0),
            lambda sp, a: sp.Max(a, 0, evaluate=False), degree=1,
            python="{m}clip({0}, 0, None)", c="{f}_max({0}, 0.0)")
# Those of release 0.3.0. Only these names are reserved: a user's meaning of any other wins.
CORE = {operator.name: operator for operator in _rows} | {"**": POW, "exp(-x)": EXPNEG}

SINH = _row(27, "sinh", lambda xp, v, a: xp.cosh(a), parity=-1, latex=r"\sinh")
COSH = _row(28, "cosh", lambda xp, v, a: xp.sinh(a), parity=1, latex=r"\cosh")
LOG10 = _row(29, "log10", lambda xp, v, a: math.log10(math.e) / a,
             symbolic=lambda sp, a: sp.log(a, 10), pole=0, latex=r"\log_{10}")
SIGMOID = _row(30, "sigmoid", lambda xp, v, a: v * (1 - v), _special("expit"),
               lambda sp, a: 1 / (1 + sp.exp(-a)),
               python="expit({0})", c="(1.0 / (1.0 + exp(-{0})))")
CBRT = _row(31, "cbrt", lambda xp, v, a: 1 / (3 * v * v), _cbrt,
            lambda sp, a: sp.sign(a) * sp.cbrt(sp.Abs(a)), parity=-1, power=1 / 3, factors=1,
            latex=r"\sqrt[3]{%s}", torch="{m}copysign({m}abs({0}) ** (1 / 3), {0})")
INV = _row(46, "inv", lambda xp, v, a: -v * v, lambda xp, a: 1 / a, lambda sp, a: 1 / a,
           weight=2, parity=-1, power=-1.0, pole=0, python="(1.0 / {0})", c="(1.0 / {0})")
NEG = _row(47, "neg", lambda xp, v, a: -1, lambda xp, a: -a, lambda sp, a: -a, parity=-1, degree=1,
           is_transcendental=False, factors=1, python="(-{0})", c="(-{0})")
HYPOT = _row(62, "hypot", lambda xp, v, a, b: (a / v, b / v),
             symbolic=lambda sp, a, b: sp.sqrt(a**2 + b**2), degree=1, is_transcendental=False)
ATAN2 = _row(63, "atan2", lambda xp, v, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
             "arctan2", degree=0)
# fmt: on
OPERATORS = tuple(_rows)


class CustomToken(int):
    """An id that has its meaning only within one search, and so carries it along.

    It may borrow the id of a built-in operator that the search lacks, and then does not equal it.
    """

    operator: Primitive
    recipe: tuple[Any, ...]  # a function that makes it again, and its arguments

    def __reduce__(self) -> Any:
        return self.recipe

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int):
            return NotImplemented
        is_built_in = not isinstance(other, CustomToken) and other in BY_TOKEN
        return int(self) == int(other) and not is_built_in

    __ne__ = object.__ne__
    __hash__ = int.__hash__


class _ByToken(dict[int, Primitive]):
    def __missing__(self, token: int) -> Primitive:
        if isinstance(token, CustomToken):
            return token.operator
        raise KeyError(token)


BY_TOKEN = _ByToken({operator.token: operator for operator in OPERATORS})
BY_NAME = {operator.name: operator for operator in OPERATORS} | CORE | {"pow": POW}

ARITY = np.zeros(VOCABULARY, np.int32)  # by token id
ARITY[list(BY_TOKEN)] = [operator.arity for operator in OPERATORS]
ARITY[CUSTOM_IDS[1]], ARITY[CUSTOM_IDS[2]] = 1, 2

_in_use = contextvars.ContextVar[dict[int, Primitive]]("operators")


@contextlib.contextmanager
def using(tokens: Iterable[int]) -> Iterator[None]:
    """In this thread, text and token arrays may then hold these custom operators."""
    before = _in_use.set(BY_TOKEN | {int(token): BY_TOKEN[token] for token in tokens})
    try:
        yield
    finally:
        _in_use.reset(before)


def in_use() -> tuple[Primitive, ...]:
    return tuple(_in_use.get(BY_TOKEN).values())


def named(name: str) -> Primitive | None:
    custom = (o for o in in_use() if isinstance(o.token, CustomToken) and o.name == name)
    built_in = BY_NAME.get(name)
    return CORE.get(name) or next(custom, built_in if built_in in in_use() else None)


def numbered(token: int) -> Primitive | None:
    return token.operator if isinstance(token, CustomToken) else _in_use.get(BY_TOKEN).get(token)
