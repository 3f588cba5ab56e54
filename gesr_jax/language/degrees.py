"""Angles in degrees, as most tables hold them."""

import math

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.exact import DEGREES
from gesr_jax.language.tree import Node, call, constant, frozen, values

# The range of an angle. Over more, a fitted frequency serves, and 365 days must not become 360.
LEAST_RANGE, MOST_RANGE, FULL_TURN = 25, 270, 360
ROUGHLY = 0.25  # how well a part of a cycle tells its frequency


def may_be_degrees(column: np.ndarray) -> bool:
    return bool(LEAST_RANGE <= np.ptp(column) < MOST_RANGE and np.abs(column).max() <= FULL_TURN)


def frozen_if_degrees(value: float, tolerance: float = 1e-12) -> Node:
    """Inside a sine, pi/180 converts an angle, and is no coefficient to be fitted."""
    close = (d.value for d in DEGREES if math.isclose(abs(value), d.value, rel_tol=tolerance))
    return frozen(math.copysign(size, value)) if (size := next(close, 0)) else constant(value)


def with_degrees(tree: Node, columns: np.ndarray) -> Node:
    """With pi/180 for each frequency near that, of a wave that shows only a part of a cycle."""

    def converted(node: Node) -> Node:
        match node:
            case Node(op.MUL.token, [Node(op.CONSTANT, _, factor), Node(_, ()) as angle]):
                if angle.columns() and may_be_degrees(columns[angle.column]):
                    return call(op.MUL, frozen_if_degrees(factor, ROUGHLY), angle)
            case Node(op.ADD.token | op.SUB.token):
                return node.map_children(converted)
        return node

    if tree.token not in (op.SIN.token, op.COS.token):
        return tree.map_children(lambda child: with_degrees(child, columns))
    phase = converted(*tree.children)
    is_part = np.ptp(values(phase, columns)) < math.radians(MOST_RANGE)
    return tree._replace(children=(phase,)) if is_part else tree
