"""Estimates a formula's `Uncertainty` from the R factor of its fit."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, thawed
from gesr_jax.results.uncertainty import Uncertainty
from gesr_jax.selection.correlation import correlation_of
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.refit import SINGULAR, JacobianSVD, r_factor_of

STATIONARY = 1e-5  # a fit has converged if a further step promises less than this share of its loss
ROUNDING = 1e-17  # of the variance; a formula with large, cancelling parts cannot be steered finer


def of_found(tree: Node, evidence: Evidence) -> Uncertainty | None:
    """For a formula of the search, whose constants are named c0, c1, ...; None if undefined.

    Snapped constants count as fitted, since the data chose them too, and so does a coefficient of
    1, which is not written. Left out are signs, whole exponents, and a number that only fixes a
    scale, such as the 1 of a*x/(1 + b*x).
    """
    free_tree = thawed(tree, halves=True)
    if not (evidence.problem.knowledge.template or evidence.is_exact(evidence.loss(tree))):
        free_tree = _with_unit_coefficients(free_tree, constant(1))
        tree = _with_unit_coefficients(tree, frozen(1))
    fitted = evidence.fit(free_tree, steps=0)
    if fitted.loss == math.inf:
        return None
    pairs = zip(tree.walk(), free_tree.walk(), strict=True)
    is_snapped = [old.token == op.FROZEN for old, new in pairs if new.token == op.CONSTANT]
    chosen = free = [index for index, snapped in enumerate(is_snapped) if not snapped]
    for index in np.flatnonzero(is_snapped).tolist():
        if _rank(fitted.r_factor, [*chosen, index]) > _rank(fitted.r_factor, chosen):
            chosen = sorted([*chosen, index])
    kinds = (constant if index in chosen else frozen for index in range(len(is_snapped)))
    free_tree = _without_unit_factors(free_tree.map_free(lambda value: next(kinds)(value)))
    names = [f"c{index}" for index in range(len(chosen))]
    snapped = [name for name, index in zip(names, chosen, strict=True) if is_snapped[index]]
    settled = is_stationary(_part(fitted.r_factor, free), evidence)
    return _estimate(free_tree, names, _part(fitted.r_factor, chosen), evidence, snapped, settled)


def _with_unit_coefficients(node: Node, one: Node, is_term: bool = True) -> Node:
    """With `one` before each term of a sum, and each function's argument, that has no number."""
    is_sum = node.token in (op.ADD.token, op.SUB.token)
    opens_terms = is_sum or (len(node.children) == 1 and op.BY_TOKEN[node.token].degree is None)
    inner = node.map_children(lambda child: _with_unit_coefficients(child, one, opens_terms))
    return call(op.MUL, one, inner) if is_term and not (is_sum or _has_coefficient(node)) else inner


def _has_coefficient(node: Node) -> bool:
    if node.token in (op.MUL.token, op.DIV.token):
        return any(_has_coefficient(c) and (c.children or abs(c.value) != 1) for c in node.children)
    return node.is_number


def _without_unit_factors(node: Node) -> Node:
    if node.token == op.MUL.token and node.children[0] == frozen(1):
        return _without_unit_factors(node.children[1])
    return node.map_children(_without_unit_factors)


def of_written(
    tree: Node, labels: Sequence[str], evidence: Evidence, held: Sequence[str]
) -> Uncertainty:
    """For a user's formula, whose free leaves bear `labels`. Those `held` rest against a bound."""
    names = list(dict.fromkeys(labels))
    r_factor = evidence.fit(tree, steps=0).r_factor
    r_factor = r_factor_of(np.column_stack([r_factor[:, :-1] @ _owners(labels), r_factor[:, -1]]))
    moving = _part(r_factor, [index for index, name in enumerate(names) if name not in held])
    # A constant with a derivative of 0 is stranded on a plateau or a peak, not at a minimum.
    stranded = not moving[:, :-1].any(axis=0).all() and not evidence.is_exact(evidence.loss(tree))
    settled = is_stationary(moving, evidence) and not stranded
    return _estimate(tree, labels, r_factor, evidence, [], settled)


def _owners(labels: Sequence[str]) -> np.ndarray:
    """[F, C]: which of the distinct labels each leaf bears."""
    names = list(dict.fromkeys(labels))
    return np.eye(len(names))[[names.index(label) for label in labels]]


def is_stationary(r_factor: np.ndarray, evidence: Evidence) -> bool:
    loss = float(np.sum(r_factor[:, -1] ** 2))
    return JacobianSVD.of(r_factor).step()[1] <= STATIONARY * loss + max(evidence.floor, ROUNDING)


def _part(r_factor: np.ndarray, constants: list[int]) -> np.ndarray:
    return r_factor_of(r_factor[:, [*constants, -1]])


def _rank(r_factor: np.ndarray, constants: list[int]) -> int:
    return int(np.sum(JacobianSVD.of(_part(r_factor, constants)).singular_values > SINGULAR))


def _estimate(
    tree: Node,
    labels: Sequence[str],
    r_factor: np.ndarray,
    evidence: Evidence,
    snapped: Sequence[str],
    converged: bool,
) -> Uncertainty:
    problem, svd = evidence.problem, JacobianSVD.of(r_factor)
    values = dict(zip(labels, tree.free_values(), strict=True))
    seen = svd.singular_values > SINGULAR
    spare_rows = max(problem.rows - int(seen.sum()), 0)
    step, promised = svd.step()
    loss = max(float(np.sum(r_factor[:, -1] ** 2)) - promised * bool(snapped), 0)

    # `deviation` is that of one row's error, in the evidence's units.
    deviation = math.sqrt(loss / spare_rows) if spare_rows else math.inf
    chi_square = None
    if known := evidence.known_deviation:
        measured, deviation = deviation, known
        chi_square = (measured / deviation) * (measured / deviation) if spare_rows else math.nan
        if evidence.noise_kind in ("logistic", "binomial"):  # single outcomes cannot show a misfit
            chi_square = None
    noise, correlation = evidence.noise_model(deviation), correlation_of(tree, evidence)
    if correlation.column is not None:
        along = problem.names[correlation.column]
        noise = dataclasses.replace(noise, correlation=correlation.value, along=along)
    with np.errstate(all="ignore"):
        factor = svd.vectors[seen].T / svd.singular_values[seen] / svd.norms[:, None]
        factor = factor * deviation / math.sqrt(correlation.share)
    null_space = svd.vectors[~seen].T
    null_space = np.where(np.abs(null_space) > 1e-7, null_space, 0)
    return Uncertainty(
        tree,
        _owners(labels),
        values,
        {n: v + float(d) for (n, v), d in zip(values.items(), step, strict=True) if n in snapped},
        factor,
        null_space / svd.norms[:, None],
        np.logical_or(null_space.any(axis=1), deviation == math.inf),
        spare_rows,
        chi_square,
        noise,
        converged,
        np.array([extreme(evidence.table.columns, axis=1) for extreme in (np.min, np.max)]),
    )
