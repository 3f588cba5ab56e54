"""Translates an elementwise JAX function into steps that the compiled kernels can run."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gesr_jax.language import operators as op

# What a step may do besides the operators, as in kernels/src/subroutines.h. Truth is 1 or 0.
LESS, AT_MOST, EQUAL, UNEQUAL, SELECT, LOG1P, FLOOR, ERFC = range(64, 72)
INPUTS = 3  # the first rows of the steps stand for them
_SHAPE = (3, 5)  # not a scalar's, so that a function that mixes elements shows it


class Untranslatable(Exception):
    """Its message goes on from the function's name."""


class Step(NamedTuple):
    operation: int
    operands: tuple[int, ...] = ()  # earlier rows
    number: str = "0"  # of op.FROZEN, in hexadecimal, in which NaN equals itself and -0 is not 0


def _frozen(number: float) -> Step:
    return Step(op.FROZEN, number=float(number).hex())


def _expm1(a: jax.Array) -> jax.Array:
    half = jnp.tanh(a / 2)
    return jnp.where(jnp.abs(a) < 1, 2 * half / (1 - half), jnp.exp(a) - 1)


def _asinh(a: jax.Array) -> jax.Array:
    size = jnp.abs(a)
    near = jnp.log1p(size + size * size / (1 + jnp.sqrt(1 + size * size)))
    return jnp.sign(a) * jnp.where(size < 1e9, near, jnp.log(size) + math.log(2))


def _integer_pow(a: jax.Array, y: int) -> jax.Array:
    if y <= 1:
        return jnp.ones_like(a) if y == 0 else a if y == 1 else 1 / _integer_pow(a, -y)
    root = _integer_pow(a, y // 2)
    return root * root * a if y % 2 else root * root


def _round(a: jax.Array, rounding_method: lax.RoundingMethod) -> jax.Array:
    whole = jnp.floor(jnp.abs(a))
    rest, is_odd = jnp.abs(a) - whole, whole != 2 * jnp.floor(whole / 2)
    tie_goes_up = is_odd | (rounding_method == lax.RoundingMethod.AWAY_FROM_ZERO)
    return jnp.sign(a) * (whole + ((rest > 0.5) | ((rest == 0.5) & tie_goes_up)))


def _select_n(which: jax.Array, *cases: jax.Array) -> jax.Array:
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = jnp.where(which == number, case, chosen)
    return chosen


_SAME_NAME = "min max square sqrt exp log sin cos tan tanh abs asin acos atan erf sinh cosh cbrt"
_OPERATIONS = {name: op.BY_NAME[name].token for name in (*_SAME_NAME.split(), "neg", "atan2")} | {
    **{"add": op.ADD.token, "add_any": op.ADD.token, "sub": op.SUB.token, "mul": op.MUL.token},
    **{"div": op.DIV.token, "pow": op.POW.token, "logistic": op.SIGMOID.token},
    **{"and": op.MUL.token, "or": op.MAX.token, "xor": UNEQUAL},
    **{"lt": LESS, "le": AT_MOST, "eq": EQUAL, "ne": UNEQUAL},
    **{"log1p": LOG1P, "floor": FLOOR, "erfc": ERFC},
}
# Primitives in terms of those.
_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "gt": lambda a, b: b < a,
    "ge": lambda a, b: b <= a,
    "not": lambda a: a ^ True,
    "is_finite": lambda a: jnp.abs(a) < jnp.inf,
    "sign": lambda a: jnp.where(a > 0, 1, jnp.where(a < 0, -1, a)),
    "clamp": lambda low, a, high: jnp.minimum(jnp.maximum(a, low), high),
    "ceil": lambda a: -jnp.floor(-a),
    "rem": lambda a, b: a - b * jnp.sign(a / b) * jnp.floor(jnp.abs(a / b)),
    "rsqrt": lambda a: 1 / jnp.sqrt(a),
    "exp2": lambda a: jnp.exp(a * math.log(2)),
    "expm1": _expm1,
    "asinh": _asinh,
    "acosh": lambda a: _asinh(lax.sqrt(a - 1) * lax.sqrt(a + 1)),
    "atanh": lambda a: (jnp.log1p(a) - jnp.log1p(-a)) / 2,
    "integer_pow": _integer_pow,
    "round": _round,
    "select_n": _select_n,
    # These came after jax 0.10.
    "exp_neg_sq": lambda a: jnp.exp(-a * a),
    "log2": lambda a: jnp.log(a) / math.log(2),
    "one_minus_square": lambda a: (1 + a) * (1 - a),
    **dict.fromkeys(("fma", "fmuladd"), lambda a, b, c: a * b + c),
    "polynomial": lambda a, *terms: functools.reduce(lambda sum, c: sum * a + c, terms[::-1]),
}
_PARAMETERS = ("y", "rounding_method")  # the others only tell XLA how to compute
_NEUTRAL = {op.ADD.token: _frozen(0), op.MUL.token: _frozen(1)}
_OF_NEGATED = {op.ABS.token: op.ABS.token, op.EXP.token: op.EXPNEG.token, UNEQUAL: UNEQUAL}
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
_COPIES = ("copy", "stop_gradient", "convert_element_type", "broadcast_in_dim")
# The kernels hold every value as a float, which gives these primitives another meaning.
_FLOATS_ONLY, _TRUTH_ONLY = ("div", "rem"), ("and", "or", "xor", "not")
_TYPES = ("bool", "int32", "int64", "float32", "float64")


class Translator:
    """Collects steps, each only once. A value is a row among them, or a NumPy constant."""

    def __init__(self) -> None:
        self.steps = [Step(op.PAD)] * INPUTS
        self._rows: dict[Step, int] = {}

    def rows_of(self, function: Callable[..., Any], arity: int, dtype: Any) -> list[int]:
        """The rows of its outputs, when its arguments are the first inputs."""
        with jax.enable_x64(dtype == np.float64), jax.numpy_dtype_promotion("standard"):
            traced = jax.make_jaxpr(function)(*[jax.ShapeDtypeStruct(_SHAPE, dtype)] * arity)
            return [self._row(value) for value in self._outputs(traced, range(arity))]

    def _outputs(self, traced: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        from jax.extend.core import Literal  # slow to import, and most searches need none of this

        values = dict(zip(jaxpr.constvars, map(np.asarray, constants), strict=True))
        values |= zip(jaxpr.invars, arguments, strict=True)

        def read(atom: Any) -> Any:
            is_literal = isinstance(atom, Literal)
            return np.asarray(atom.val, atom.aval.dtype) if is_literal else values[atom]

        for equation in jaxpr.eqns:
            results = self._results(equation, [read(atom) for atom in equation.invars])
            values |= zip(equation.outvars, results, strict=True)
        return [read(atom) for atom in jaxpr.outvars]

    def _results(self, equation: Any, arguments: list[Any]) -> list[Any]:
        name, params = _name_of(equation), equation.params
        if name in _CALLS:
            return self._outputs(params.get("jaxpr") or params["call_jaxpr"], arguments)
        if _is_supported(equation):
            return [self._result(equation, arguments)]
        if equation.effects or not all(isinstance(value, np.ndarray) for value in arguments):
            raise Untranslatable(f"uses the primitive {name!r}, which the kernels lack")
        folded = equation.primitive.bind(*arguments, **params)  # such as an entry of a table
        return [np.asarray(value) for value in jax.tree.leaves(folded)]

    def _result(self, equation: Any, arguments: list[Any]) -> Any:
        name, types = _name_of(equation), [atom.aval for atom in equation.invars]
        if name in _COPIES:
            return self._copy(arguments[0], types[0], equation.outvars[0].aval)
        if name == "select_n" and types[0].dtype == bool and len(arguments) == 3:
            return self._step(SELECT, arguments[0], arguments[2], arguments[1])
        if name in _OPERATIONS:
            return self._step(_OPERATIONS[name], *arguments)
        params = {key: value for key, value in equation.params.items() if key in _PARAMETERS}
        definition = functools.partial(_DEFINITIONS[name], **params)
        shapes = (jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in types)
        return self._outputs(jax.make_jaxpr(definition)(*shapes), arguments)[0]

    def _copy(self, value: Any, old: Any, new: Any) -> Any:
        if isinstance(value, np.ndarray):
            same = value.shape == new.shape
            return np.broadcast_to(value if same else _number(value), new.shape).astype(new.dtype)
        if new.dtype == bool and old.dtype != bool:
            return self._step(UNEQUAL, value, np.zeros(()))
        if new.dtype.kind == "i" and old.dtype.kind == "f":
            raise Untranslatable("converts to integers, which the kernels lack")
        return value

    def _step(self, operation: int, *arguments: Any) -> int:
        """A step costs a pass over the rows, so those that JAX's rules leave idle are dropped."""
        operands = tuple(map(self._row, arguments))
        steps = [self.steps[row] for row in operands]
        if (neutral := _NEUTRAL.get(operation)) in steps:
            return operands[steps[0] == neutral]
        if operation == op.SUB.token and steps[0] == _frozen(0):
            return self._step(op.NEG.token, operands[1])
        if operation in _OF_NEGATED and all(step.operation == op.NEG.token for step in steps):
            return self._step(_OF_NEGATED[operation], *(step.operands[0] for step in steps))
        return self._add(Step(operation, operands))

    def _row(self, value: Any) -> int:
        return self._add(_frozen(_number(value))) if isinstance(value, np.ndarray) else value

    def _add(self, step: Step) -> int:
        if step not in self._rows:
            self._rows[step] = len(self.steps)
            self.steps.append(step)
        return self._rows[step]


def _name_of(equation: Any) -> str:
    """JAX writes the derivative of erf with a helper that works on bits, so that is taken whole."""
    if (name := equation.primitive.name) != "custom_jvp_call":
        return name
    helper = equation.params["call_jaxpr"].debug_info.func_name
    return helper if helper == "exp_neg_sq" else name


def _is_supported(equation: Any) -> bool:
    name = _name_of(equation)
    if name not in (*_OPERATIONS, *_DEFINITIONS, *_COPIES):
        return False
    types = [atom.aval.dtype.name for atom in (*equation.invars, *equation.outvars)]
    prefix = "float" if name in _FLOATS_ONLY else "bool" if name in _TRUTH_ONLY else ""
    return all(dtype in _TYPES and dtype.startswith(prefix) for dtype in types)


def _number(constant: np.ndarray) -> float:
    if len(distinct := np.unique(constant)) != 1:
        raise Untranslatable("computes with an array of constants, which the kernels cannot")
    return float(distinct[0])
