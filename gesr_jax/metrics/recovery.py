"""Whether a formula is the true one."""

import math
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.algebra.normal_form import as_number
from gesr_jax.language import operators as op
from gesr_jax.metrics.reading import NUMBER, VARIABLE, FormulaLike, Tree, number, read
from gesr_jax.metrics.simplifying import UNDEFINED, as_tree, simplified

DECIMALS = 3  # SRBench's rounding
POINTS = 128  # of each of four kinds
MIN_POINTS = 16  # at which both formulas must be defined
ROUNDING = 2e-15  # relative, for one operation: ten times float64's, as a margin


class _Values(NamedTuple):
    value: np.ndarray  # [N]
    noise: np.ndarray  # [N], a bound on the rounding error


def symbolic_recovery(
    found: FormulaLike, truth: FormulaLike, *, strict: bool = False, rtol: float = 1e-3
) -> bool:
    """SRBench's test: with constants rounded, the difference or the ratio is a constant.

    A constant never passes for a truth that varies. With `strict`, no offset or factor is
    forgiven: the two must be the same function, each constant within `rtol` of the true one.
    """
    if not 0 <= rtol < 1:
        raise ValueError(f"rtol must be at least 0 and below 1, got {rtol!r}.")
    written = read(found), read(truth)
    # Small terms stay, or 1 - v^2/9e16 would count as a constant.
    forms = simplified(written[0], drops_small=False), simplified(written[1], drops_small=False)
    if UNDEFINED in forms:
        return False
    if any(is_constant := [as_number(form) is not None for form in forms]):
        return all(is_constant) and (not strict or _close(*forms, rtol))
    if _close(*forms, rtol if strict else 0) or _agree(*written, strict):
        return True
    # Simplifying merges and rescales constants, so each form rounds differently.
    pairs = written, (as_tree(forms[0]), as_tree(forms[1]))
    return not strict and any(_agree(_rounded(a), _rounded(b), strict) for a, b in pairs)


def _close(found: Any, truth: Any, rtol: float) -> bool:
    """Whether two forms, or like parts of them, differ only slightly and only in numbers."""
    if isinstance(truth, Fraction):
        return abs(found - truth) <= Fraction(float(rtol)) * abs(truth)
    if isinstance(truth, str | int):
        return found == truth
    pairs = zip(found, truth, strict=True)
    return len(found) == len(truth) and all(_close(a, b, rtol) for a, b in pairs)


def _rounded(tree: Tree) -> Tree:
    if tree.label == NUMBER:
        return number(round(tree.value, DECIMALS))
    return Tree(tree.label, tuple(map(_rounded, tree.children)))


def _agree(found: Tree, truth: Tree, strict: bool) -> bool:
    """Whether both vary, and are equal to rounding error or (unless strict) shifted or scaled."""
    points = _points([*found.walk(), *truth.walk()])
    with np.errstate(all="ignore"):
        a, b = _evaluate(found, points), _evaluate(truth, points)
        defined = np.isfinite([*a, *b]).all(axis=0)
        a, b = (_Values(v.value[defined], v.noise[defined]) for v in (a, b))
        if defined.sum() < MIN_POINTS or _is_flat(a) or _is_flat(b):
            return False
        difference = _Values(a.value - b.value, a.noise + b.noise)
        if strict:
            return bool((np.abs(difference.value) <= difference.noise).all())
        return _is_flat(difference) or _proportional(a, b)


def _is_flat(values: _Values) -> bool:
    return bool((values.value - values.noise).max() <= (values.value + values.noise).min())


def _proportional(a: _Values, b: _Values) -> bool:
    clear = np.abs(b.value) > 1e3 * b.noise  # elsewhere a ratio is mostly rounding error
    if clear.sum() < MIN_POINTS:
        return False
    ratio = _apply(op.DIV, *(_Values(v.value[clear], v.noise[clear]) for v in (a, b)))
    best = np.argmin(ratio.noise)
    factor, uncertainty = ratio.value[best], ratio.noise[best]
    allowed = a.noise + abs(factor) * b.noise + uncertainty * np.abs(b.value)
    return bool(abs(factor) > uncertainty and (np.abs(a.value - factor * b.value) <= allowed).all())


def _points(nodes: list[Tree]) -> dict[str, np.ndarray]:
    """Fixed points: in (0, 1), positive, of both signs, and on the scale of each constant."""
    random = np.random.default_rng(0)
    constants = {abs(node.value) for node in nodes if 1e-150 < abs(node.value) < 1e150}
    scales = [1.0, *sorted(constants | {1 / value for value in constants})]
    points = {}
    for label in sorted({node.label for node in nodes if node.label.startswith(VARIABLE)}):
        spread = 10 ** random.uniform(-1.5, 1.5, (3, POINTS))
        spread[1:] *= random.choice([-1, 1], (2, POINTS))
        spread[2] *= random.choice(scales, POINTS)
        points[label] = np.concatenate([random.uniform(0, 1, POINTS), *spread])
    return points


def _evaluate(tree: Tree, points: dict[str, np.ndarray]) -> _Values:
    if tree.label == NUMBER:
        value = np.full(4 * POINTS, tree.value)
        return _Values(value, ROUNDING * np.abs(value))
    if not tree.children:
        return _Values(points[tree.label], np.zeros(4 * POINTS))
    operator = op.BY_NAME[tree.label]
    arguments = [_evaluate(child, points) for child in tree.children]
    if operator.arity == 1:
        return _apply(operator, *arguments)
    return reduce(lambda left, right: _apply(operator, left, right), arguments)


def _apply(operator: op.Primitive, *arguments: _Values) -> _Values:
    """Carries rounding error forward to first order, so that cancellation is allowed for."""
    inputs = [argument.value for argument in arguments]
    value = operator.apply(np, *inputs)
    noise = ROUNDING * np.abs(value) + 1e-300  # the floor covers underflow
    for partial, argument in zip(operator.partials(np, value, *inputs), arguments, strict=True):
        # The derivative in a whole exponent of a negative base is NaN, but that exponent is exact.
        noise = noise + np.nan_to_num(np.abs(partial) * argument.noise, nan=0, posinf=math.inf)
    return _Values(value, noise)
