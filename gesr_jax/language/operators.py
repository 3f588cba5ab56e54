"""The token ids and the one table that gives each operator its meaning."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

# Token ids are stored in results and weights, so none of them may ever change.
PAD = 0
CONSTANT = 1  # fitted
FROZEN = 2  # a constant that no fit moves: an integer exponent, a snapped or known value
FIRST_VARIABLE = 64  # column j is FIRST_VARIABLE + j; the unused ids below are for operators
MAX_COLUMNS = 256
VOCABULARY = FIRST_VARIABLE + MAX_COLUMNS


@dataclass(frozen=True)
class Primitive:
    """An operator. `xp` is `numpy` or `jax.numpy`, so one definition serves host and device."""

    token: int
    name: str
    arity: int
    apply: Callable[..., Any]  # (xp, *arguments) -> value
    partials: Callable[..., tuple[Any, ...]]  # (xp, value, *arguments) -> a slope per argument
    symbolic: Callable[..., Any]  # (sympy, *arguments) -> expression


def _erf(xp: Any, a: Any) -> Any:
    if xp is np:
        from scipy.special import erf

        return erf(a)
    if hasattr(xp, "erf"):
        return xp.erf(a)
    from jax import lax

    return lax.erf(a)


def _power_partials(xp: Any, v: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return b * xp.power(a, b - 1), xp.where(a == 0, 0, v * xp.log(a))


def _pick_partials(xp: Any, v: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return xp.where(v == a, 1, 0), xp.where(v == a, 0, 1)


def _step(xp: Any, a: Any) -> Any:
    return xp.maximum(xp.sign(a), 0)  # unlike a comparison, this keeps NaN


def _function(token: int, name: str, slope: Callable[..., Any], array_name: str = "") -> Primitive:
    """A function of one argument that NumPy, JAX and SymPy all have."""
    return Primitive(
        token,
        name,
        1,
        lambda xp, a: getattr(xp, array_name or name)(a),
        lambda xp, v, a: (slope(xp, v, a),),
        lambda sp, a: getattr(sp, name)(a),
    )


# fmt: off
ADD = Primitive(3, "+", 2, lambda xp, a, b: a + b, lambda xp, v, a, b: (1, 1),
               lambda sp, a, b: a + b)
SUB = Primitive(4, "-", 2, lambda xp, a, b: a - b, lambda xp, v, a, b: (1, -1),
               lambda sp, a, b: a - b)
MUL = Primitive(5, "*", 2, lambda xp, a, b: a * b, lambda xp, v, a, b: (b, a),
               lambda sp, a, b: a * b)
DIV = Primitive(6, "/", 2, lambda xp, a, b: a / b, lambda xp, v, a, b: (1 / b, -v / b),
               lambda sp, a, b: a / b)
POW = Primitive(7, "^", 2, lambda xp, a, b: xp.power(a, b), _power_partials,
               lambda sp, a, b: a**b)
MIN = Primitive(8, "min", 2, lambda xp, a, b: xp.minimum(a, b), _pick_partials,
               lambda sp, a, b: sp.Min(a, b, evaluate=False))
MAX = Primitive(9, "max", 2, lambda xp, a, b: xp.maximum(a, b), _pick_partials,
               lambda sp, a, b: sp.Max(a, b, evaluate=False))
SQUARE = Primitive(10, "square", 1, lambda xp, a: a * a, lambda xp, v, a: (2 * a,),
                  lambda sp, a: a**2)
CUBE = Primitive(11, "cube", 1, lambda xp, a: a * a * a, lambda xp, v, a: (3 * a * a,),
                lambda sp, a: a**3)
SQRT = _function(12, "sqrt", lambda xp, v, a: 0.5 / v)
EXP = _function(13, "exp", lambda xp, v, a: v)
EXPNEG = Primitive(14, "expneg", 1, lambda xp, a: xp.exp(-a), lambda xp, v, a: (-v,),
                  lambda sp, a: sp.exp(-a))
LOG = _function(15, "log", lambda xp, v, a: 1 / a)
SIN = _function(16, "sin", lambda xp, v, a: xp.cos(a))
COS = _function(17, "cos", lambda xp, v, a: -xp.sin(a))
TAN = _function(18, "tan", lambda xp, v, a: 1 + v * v)
TANH = _function(19, "tanh", lambda xp, v, a: 1 - v * v)
ABS = Primitive(20, "abs", 1, lambda xp, a: xp.abs(a), lambda xp, v, a: (xp.sign(a),),
               lambda sp, a: sp.Abs(a))
ASIN = _function(21, "asin", lambda xp, v, a: 1 / xp.sqrt(1 - a * a), "arcsin")
ACOS = _function(22, "acos", lambda xp, v, a: -1 / xp.sqrt(1 - a * a), "arccos")
ATAN = _function(23, "atan", lambda xp, v, a: 1 / (1 + a * a), "arctan")
ERF = Primitive(24, "erf", 1, _erf, lambda xp, v, a: (2 / math.sqrt(math.pi) * xp.exp(-a * a),),
               lambda sp, a: sp.erf(a))
STEP = Primitive(25, "step", 1, _step, lambda xp, v, a: (0,),
                lambda sp, a: sp.Heaviside(a, 0))
RELU = Primitive(26, "relu", 1, lambda xp, a: xp.maximum(a, 0), lambda xp, v, a: (_step(xp, a),),
                lambda sp, a: sp.Max(a, 0, evaluate=False))

OPERATORS = (ADD, SUB, MUL, DIV, POW, MIN, MAX, SQUARE, CUBE, SQRT, EXP, EXPNEG, LOG,
             SIN, COS, TAN, TANH, ABS, ASIN, ACOS, ATAN, ERF, STEP, RELU)
# fmt: on

CUSTOM_IDS = {1: range(32, 48), 2: range(48, 64)}  # by arity, for the user's own operators


class CustomToken(int):
    """An id that has its meaning only within one search, and so carries it along."""

    operator: Primitive
    source: tuple[Any, ...]

    def __reduce__(self) -> Any:
        from gesr_jax.language.custom import token_for

        return token_for, self.source


class _ByToken(dict[int, Primitive]):
    def __missing__(self, token: int) -> Primitive:
        if isinstance(token, CustomToken):
            return token.operator
        raise KeyError(token)


BY_TOKEN = _ByToken({operator.token: operator for operator in OPERATORS})
BY_NAME = {operator.name: operator for operator in OPERATORS} | {"**": POW, "exp(-x)": EXPNEG}

ARITY = np.zeros(VOCABULARY, np.int32)  # by token id
ARITY[list(BY_TOKEN)] = [operator.arity for operator in OPERATORS]
ARITY[CUSTOM_IDS[1]], ARITY[CUSTOM_IDS[2]] = 1, 2

_custom: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar("own", default=())


@contextlib.contextmanager
def using(tokens: Iterable[int]) -> Iterator[None]:
    """In this thread, text and token arrays may then hold these operators of the user's."""
    before = _custom.set(tuple(tokens))
    try:
        yield
    finally:
        _custom.reset(before)


def in_use() -> tuple[Primitive, ...]:
    return (*OPERATORS, *(BY_TOKEN[token] for token in _custom.get()))


def named(name: str) -> Primitive | None:
    return BY_NAME.get(name) or next(
        (operator for operator in in_use() if operator.name == name), None
    )


def numbered(token: int) -> Primitive | None:
    return BY_TOKEN.get(token) or next(
        (operator for operator in in_use() if operator.token == token), None
    )
