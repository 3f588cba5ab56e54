"""Formulas that undo the outer operations of a law, such as `((y - 1.2*x2)/x0)**-1`.

The target is the first leaf of such an inverse, and the last of the columns [D + 1, N].
"""

from collections.abc import Iterator

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.jacobian import Program
from gesr_jax.language.tree import Node, call, constant, frozen, raised, values
from gesr_jax.sources.pursuit.greedy import Response, median

OPPOSITES = {op.SUB: op.ADD, op.DIV: op.MUL, op.MUL: op.DIV, op.EXP: op.LOG, op.LOG: op.EXP}
MOSTLY = 0.6  # the mean sign of a root, whose offset may be only roughly known
LEAST_SPREAD, MOST_SPREAD = 0.4, 10  # of an exponent; with less, its exponential is a line


def path(inverse: Node) -> Iterator[Node]:
    """Its operations on the target, from the last to the first."""
    while inverse.children:
        yield inverse
        inverse = inverse.children[0]


def last_function(inverse: Node) -> int | None:
    """The token of its last operation but for divisions; None for the target itself."""
    return next((step.token for step in path(inverse) if step.token != op.DIV.token), None)


def solved(inverse: Node, tree: Node) -> Node:
    """The formula for the target, if `inverse` equals `tree`."""
    for token, (_, *others), _ in path(inverse):
        if token == op.POW.token:
            tree = raised(tree, others[0]._replace(value=1 / others[0].value))
        else:
            tree = call(OPPOSITES[op.BY_TOKEN[token]], tree, *others)
    return tree


def functions(inverse: Node, columns: np.ndarray) -> Iterator[Node]:
    """Its powers, exponentials and logarithm, but none that merges with its last operation."""
    target, last = values(inverse, columns), last_function(inverse)
    sign, spread = np.mean(np.sign(target)), _spread(target)
    # Two fitted exponents would imitate any other function. Evolution finds one alone.
    may_fit = bool(inverse.children) and not any(map(_has_fitted_exponent, path(inverse)))
    if last not in (op.POW.token, op.EXP.token):
        yield call(op.POW, inverse, frozen(-1))
        if abs(sign) > MOSTLY:
            positive = inverse if sign > 0 else call(op.DIV, inverse, frozen(-1))
            powers = [frozen(2), frozen(-2), frozen(0.5), *[constant(3)] * may_fit]
            yield from (call(op.POW, positive, power) for power in powers)
            yield call(op.LOG, positive)
    if last not in (op.LOG.token, op.EXP.token):
        rates = [frozen(1), frozen(-1), *[constant(1 / spread), constant(-1 / spread)] * may_fit]
        yield from (call(op.EXP, call(op.MUL, inverse, rate)) for rate in rates)


def compositions(inverse: Node, columns: np.ndarray) -> Iterator[Node]:
    """With any two functions in place of its last, which may only be imitating them."""
    if inverse.token in (op.POW.token, op.EXP.token, op.LOG.token):
        argument = list(path(inverse))[inverse.token == op.EXP.token].children[0]
        for inner in functions(argument, columns):
            yield from functions(inner, columns)


def linearised(inverse: Node, columns: np.ndarray) -> tuple[Response, float]:
    """In its constants, and the mean logarithm of the factor by which it magnifies errors in y.

    Raises ValueError if it is undefined on many rows, or has an exponential that is of no use.
    """
    steps, point = list(path(inverse)), np.array([0, *inverse.free_values()])
    for exponent in (step.children[0] for step in steps if step.token == op.EXP.token):
        if not LEAST_SPREAD < _spread(values(exponent, columns)) < MOST_SPREAD:
            raise ValueError("the exponential is nearly a line or a step")
    y = steps[-1].children[0] if steps else inverse
    program = Program(inverse.replace(len(steps), call(op.ADD, y, constant(0))))

    def at(point: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        target, jacobian = program.jacobian(point, columns, np.ones(columns.shape[1]))
        return filled(target), jacobian, float(np.mean(filled(np.log(np.abs(jacobian[0])))))

    target, jacobian, magnification = at(point)
    # As in the Box-Cox transformation, a constant must gain nothing by shrinking the values.
    for place, shift in enumerate(np.diag(1e-7 * point)[1:], 1):
        size = np.abs(jacobian[place]).max()
        jacobian[place] -= target * (at(point + shift)[2] - magnification) / shift[place]
        jacobian[place] *= np.ptp(jacobian[place]) > 1e-5 * size
    return Response(target, jacobian[1:], 1e-15 * np.abs(columns[-1] * jacobian[0])), magnification


def filled(target: np.ndarray) -> np.ndarray:
    """A rough constant may leave a few rows undefined. The robust loss takes them for outliers."""
    if (is_finite := np.isfinite(target)).all():
        return target
    if is_finite.mean() < (1 + MOSTLY) / 2:
        raise ValueError("it is undefined on many rows")
    return np.where(is_finite, target, median(target[is_finite]))


def _has_fitted_exponent(step: Node) -> bool:
    return step.token in (op.POW.token, op.MUL.token) and step.children[1].token == op.CONSTANT


def _spread(target: np.ndarray) -> np.float64:
    """The interquartile range, which rows beside a pole do not sway."""
    return np.float64(np.ptp(np.sort(target)[[len(target) // 4, -len(target) // 4]]))
