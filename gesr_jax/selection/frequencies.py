"""The prior of a fitted frequency: the rows should show its cycles, and be able to follow them.

Some high frequency fits any noise on a few rows, and a low one imitates any smooth bend.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, values

# Nats. A variable star too is seen once in many cycles, so a clear signal or more rows outweigh it.
ALIAS_PRICE = 25.0
# Some wave takes a little from any smooth misfit, so one must bring the loss down by a sixth.
WAVE_PRICE, PRICE_A_ROW, MOST_ROWS = 3.0, 0.5 * math.log(1.2), 200
SMOOTH_CYCLES = 4  # a smooth misfit has most of its power in so few, and ever less in more
PART_CYCLE_PRICE = 20.0  # for under three quarters of a cycle
LEAST_ARC, LEAST_CYCLE = 0.3, 1.5 * math.pi  # radians
WHOLE_CYCLE = 1.75 * math.pi  # rows once around a circle end a step short of it
BATCH_CORRELATION, COMPARED_ROWS = 0.1, 2000  # of the errors of replicates; in counting those
PLOTTED_ROWS = 100  # few people read more points off a plot
_INVERSES = {op.ASIN.token, op.ACOS.token, op.ATAN.token}
_PERIODIC = {operator.token for operator in op.OPERATORS if operator.is_periodic}
_SUMS = {op.ADD.token, op.SUB.token}


class _Wave(NamedTuple):
    phases: np.ndarray  # on the rows
    is_fitted: bool  # whether its frequency is, and not only its phase
    depth: int  # the sums around it that stand in a divisor, a power or a function


@np.errstate(all="ignore")
def price_of_frequencies(
    tree: Node, columns: np.ndarray, cost_of_misfit: Callable[[], float] = lambda: 0.0
) -> float:
    """In nats: once for being periodic, and again for each cycle that the rows do not show.

    A slow wave must explain more than the smooth misfit that it leaves, or it is a part of that.
    """
    waves = sorted(_waves(tree, columns), key=lambda wave: wave.depth)
    spans = [np.ptp(wave.phases) for wave in waves if wave.is_fitted or not _is_angle(wave.phases)]
    if not spans:
        return 0.0
    slowness = float(np.fmin(2 * math.pi * SMOOTH_CYCLES / min(spans), 1))
    least_gain = max(PRICE_A_ROW * min(columns.shape[1], MOST_ROWS), slowness * cost_of_misfit())
    # A sine and a cosine of one frequency are one cycle.
    cycles = {f"{np.ptp(wave.phases):.6g}": wave for wave in waves if wave.is_fitted}
    return WAVE_PRICE + least_gain + sum(_price_if_unseen(w, columns) for w in cycles.values())


def has_alias(tree: Node, columns: np.ndarray) -> bool:
    """Whether the rows cannot tell a fitted wave from a slower one."""
    return any(wave.is_fitted and _is_aliased(wave.phases) for wave in _waves(tree, columns))


@np.errstate(all="ignore")
def reads_digits(tree: Node, columns: np.ndarray) -> bool:
    """Whether it has an aliased sawtooth, such as asin(cos(900*x)), which is x's last digits.

    Those can tell the target exactly where points were read off a plot, and are still no law. Most
    functions can bend a wave nearly into one, but a variable star's curve is bent too. So those
    count only on as few rows as a plot has, and with more cycles than rows.
    """
    if any(node.token in _INVERSES and has_alias(node, columns) for node in tree.walk()):
        return True
    if (rows := columns.shape[1]) > PLOTTED_ROWS:
        return False
    waves = (wave for part in _nonlinear_parts(tree) for wave in _waves(part, columns))
    return any(wave.is_fitted and np.ptp(wave.phases) > 2 * math.pi * rows for wave in waves)


def _nonlinear_parts(node: Node) -> Iterator[Node]:
    """The subtrees in which a wave is no plain sinusoid. The square of one still is."""
    if node.token in (op.SIN.token, op.COS.token):
        yield from node.children
    elif node.token == op.DIV.token:
        yield from _nonlinear_parts(node.children[0])
        yield node.children[1]
    elif node.token in (*_SUMS, op.NEG.token, op.MUL.token, op.SQUARE.token):
        for child in node.children:
            yield from _nonlinear_parts(child)
    else:
        yield node


def _waves(
    node: Node, columns: np.ndarray, depth: int = 0, is_nonlinear: bool = False
) -> Iterator[_Wave]:
    """`is_nonlinear` if a nonlinear function stands between the node and the sum above it."""
    if node.token in _PERIODIC:
        (phase,) = node.children
        yield _Wave(values(phase, columns), _has_fitted_frequency(phase), depth)
    for place, child in enumerate(node.children):
        if node.token in _SUMS:
            yield from _waves(child, columns, depth + is_nonlinear)
        else:
            is_linear = node.token == op.MUL.token or (node.token, place) == (op.DIV.token, 0)
            yield from _waves(child, columns, depth, is_nonlinear or not is_linear)


def _has_fitted_frequency(phase: Node) -> bool:
    if phase.token in _SUMS:
        return any(map(_has_fitted_frequency, phase.children))
    return bool(phase.columns() and phase.free_values())


@np.errstate(all="ignore")
def _is_aliased(phases: np.ndarray) -> bool:
    """Whether most rows are over half a cycle apart, or come in runs that show no cycle."""
    if len(points := np.unique(phases)) <= 2:  # a switch, which a sine only rescales
        return False
    steps = np.diff(points)
    gaps = np.flatnonzero(steps > math.pi)
    longest_run = np.max(points[np.r_[gaps, -1]] - points[np.r_[0, gaps + 1]])
    return bool(np.median(steps) > math.pi or (len(gaps) > 1 and longest_run < LEAST_CYCLE))


def _is_angle(phases: np.ndarray) -> bool:
    """Whether they stay within a turn, and sweep some arc of it."""
    return not (np.abs(phases).max() > 2 * math.pi or np.ptp(phases) < LEAST_ARC)


def _price_if_unseen(wave: _Wave, columns: np.ndarray) -> float:
    if _is_aliased(phases := wave.phases):
        # Replicates share the error of their batch, which it can meet: Kish's design effect.
        replicates = np.unique(columns[:, :COMPARED_ROWS], axis=1, return_counts=True)[1].mean()
        return ALIAS_PRICE * float(1 + BATCH_CORRELATION * (replicates - 1))
    # Each function around it lets it imitate more: 1/(cos(u) + 1.004)**2 is any narrow peak.
    span = np.ptp(phases)
    return PART_CYCLE_PRICE * (bool(span < LEAST_CYCLE) + wave.depth * bool(span < WHOLE_CYCLE))
