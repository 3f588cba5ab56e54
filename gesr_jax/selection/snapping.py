"""Replaces fitted constants by exact or shorter ones where the data cannot tell the difference."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.exact import exact_numbers
from gesr_jax.language.tree import Node, call, frozen
from gesr_jax.problem.measures import NODE_COST
from gesr_jax.selection.evidence import MAGNITUDE_COST, Evidence
from gesr_jax.selection.prior import WITHOUT_UNIT
from gesr_jax.selection.refit import Fitted, JacobianSVD, column_norms

MAX_CHI_SQUARE = 10.0  # a little over three standard errors
# Some fraction lies near any noisy constant, so one is taken only at odds of about 20 to 1.
EVIDENCE = 3.0
_LEVEL = -1  # the role of a constant that is added to a function without a unit


class _Snap(NamedTuple):
    gain: float  # nats
    which: int  # among the free constants
    value: float


def snap(
    fitted: Fitted,
    evidence: Evidence,
    out_of_time: Callable[[], bool],
    fold: Callable[[Node], Node],
    snappable: Callable[[Node], list[bool]],
) -> Fitted:
    """Freezes constants at exact values, the likeliest first, refitting the rest each time."""
    refused: set[tuple[int, float]] = set()
    while fitted.loss < math.inf and len(refused) < (1 if out_of_time() else 4):
        allowed, offers = snappable(fitted.tree), _offers(fitted, evidence.noise(fitted))
        offers = [offer for offer in offers if allowed[offer.which] and offer[1:] not in refused]
        if not offers:
            break
        best = max(offers)
        trial = evidence.fit(fold(_applied(fitted, best)), steps=10)
        is_close = trial.loss - fitted.loss <= MAX_CHI_SQUARE * evidence.noise(fitted)
        if is_close and _is_supported(trial, fitted, evidence):
            fitted, refused = trial, set()
        else:
            refused.add(best[1:])
    return fitted


def _is_supported(snapped: Fitted, free: Fitted, evidence: Evidence) -> bool:
    """In measured units an exact coefficient is a coincidence, so the posterior must rise."""
    if evidence.is_exact(snapped.loss) or evidence.problem.knowledge.prior == "uniform":
        return True
    return evidence.length(*snapped) <= evidence.length(*free)


def round_constants(fitted: Fitted, evidence: Evidence) -> Node:
    """Keeps only the digits that the loss depends on, so that what is printed is all there is."""
    values, allowed = fitted.tree.free_values(), evidence.negligible(fitted)
    slack = math.sqrt(allowed) / max(len(values), 1) / column_norms(fitted.r_factor)
    slack = np.minimum(slack, 1e-4 * np.abs(values))
    for share in (1, 1e-2, 1e-4):  # the slack is linearised, and may be too wide
        rounded = fitted.tree.with_free_values(map(_shortest, values, share * slack))
        if evidence.loss(rounded) <= fitted.loss + 10 * allowed:
            return rounded
    return fitted.tree


def _shortest(value: float, slack: float) -> float:
    forms = (float(f"{value:.{digits}e}") for digits in range(17))
    return next((s for s in forms if abs(s - value) <= slack), value)


@functools.cache
def _exact_table() -> tuple[np.ndarray, np.ndarray]:
    """The exact numbers, rising, and their costs."""
    numbers = sorted(exact_numbers())
    return np.array(numbers), np.array([exact_numbers()[number].cost for number in numbers])


def _covariance(fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """Per unit of loss, for constants scaled by the norms returned. Huge for redundant ones."""
    norms, vectors, singular_values, _ = JacobianSVD.of(fitted.r_factor)
    return (vectors.T / (singular_values**2 + 1e-36)) @ vectors, norms


def _offers(fitted: Fitted, noise: float) -> list[_Snap]:
    values = fitted.tree.free_values()
    if not values:
        return []
    covariance, norms = _covariance(fitted)
    offers = []
    with np.errstate(all="ignore"):
        errors = np.sqrt(np.diag(covariance) * noise) / norms
        for index, (value, role) in enumerate(zip(values, _roles(fitted.tree), strict=True)):
            if found := _likeliest_exact(abs(value), errors[index], role):
                offers.append(_Snap(found[0], index, math.copysign(found[1], value)))
            if (to_zero := (value / errors[index]) ** 2) < MAX_CHI_SQUARE:
                offers.append(_Snap(3 * NODE_COST - to_zero / 2, index, 0.0))
    return [offer for offer in offers if offer.gain > 0]


def _likeliest_exact(size: float, error: float, role: int) -> tuple[float, float] | None:
    """The gain in nats and the number, if there is one within reach of that constant."""
    (exact, costs), reach = _exact_table(), math.sqrt(MAX_CHI_SQUARE) * error
    first, last = exact.searchsorted(size - reach), exact.searchsorted(size + reach, "right")
    if first >= last:
        return None
    exact, costs = exact[first:last], costs[first:last]
    # The cost of stating the constant to its precision, less that of naming the number.
    gain = MAGNITUDE_COST + np.log(np.maximum(exact / error, 1)) - costs - EVIDENCE
    # A factor of 1 takes two nodes with it. Whole powers are far likelier than others, and so is
    # the 1 of exp(u) - 1.
    if role in (op.MUL.token, op.DIV.token):
        gain += 2 * NODE_COST * (exact == 1)
    elif role == op.POW.token:
        gain += EVIDENCE * (2 * exact % 1 == 0)
    elif role == _LEVEL:
        gain += 2 * EVIDENCE * (exact == 1)
    gain -= ((exact - size) / error) ** 2 / 2
    return gain.max(), exact[gain.argmax()]


def _roles(tree: Node) -> list[int]:
    """For each free constant, the operator above it, or else `_LEVEL`."""
    roles = [op.PAD] if tree.token == op.CONSTANT else []
    is_sum = tree.token in (op.ADD.token, op.SUB.token)
    is_level = is_sum and any(child.token in WITHOUT_UNIT for child in tree.children)
    for child in tree.children:
        roles += (
            [_LEVEL if is_level else tree.token] if child.token == op.CONSTANT else _roles(child)
        )
    return roles


def _applied(fitted: Fitted, chosen: _Snap) -> Node:
    """The tree with one constant frozen, and the others moved to make up for it."""
    values, (covariance, norms) = np.array(fitted.tree.free_values()), _covariance(fitted)
    with np.errstate(all="ignore"):
        follow = covariance[chosen.which] / covariance[chosen.which, chosen.which]
        values += follow * (chosen.value - values[chosen.which]) * norms[chosen.which] / norms
    tree = fitted.tree.with_free_values(values)
    positions = [at for at, node in enumerate(tree.walk()) if node.token == op.CONSTANT]
    return tree.replace(positions[chosen.which], frozen(chosen.value))


def folded(tree: Node) -> Node:
    """Without the terms that are 0 and the factors that are 1."""
    children = tuple(map(folded, tree.children))
    if len(children) == 2:
        operator, (left, right) = op.BY_TOKEN[tree.token], children
        neutral = {op.ADD: 0, op.SUB: 0, op.MUL: 1, op.DIV: 1, op.POW: 1}.get(operator, math.nan)
        if right == frozen(neutral) or (operator in (op.MUL, op.DIV) and left == frozen(0)):
            return left
        if operator in (op.ADD, op.MUL) and left == frozen(neutral):
            return right
        if operator is op.MUL and right == frozen(0):
            return right
        if operator is op.SUB and left == frozen(0):
            return call(op.MUL, frozen(-1), right)
    return Node(tree.token, children, tree.value)
