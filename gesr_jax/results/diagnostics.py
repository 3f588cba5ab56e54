"""Warnings about columns or rows that say too little to decide the formula."""

import itertools

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.jacobian import Program
from gesr_jax.language.tree import Node, values
from gesr_jax.problem.measures import relative_weights
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import Formula

PROBES = 256
LEAST_SPARE_ROWS, MANY_ROWS = 5, 2000
NAMED_COLUMNS = 8
DEGREE, MOST_SMOOTH_COLUMNS = 5, 3  # of the polynomial that an exact formula is held against
_POLYNOMIAL = {operator.token for operator in (op.ADD, op.SUB, op.MUL, op.SQUARE, op.CUBE)}


def warnings_about(best: Formula, problem: Problem, exact: Node | None = None) -> tuple[str, ...]:
    # Counting sorts the table, which its first rows mostly spare.
    found, rows = [], problem.part().independent_rows
    rows = rows if rows > MANY_ROWS else problem.independent_rows
    used = [problem.names.index(name) for name in best.variables]
    if rows < len(best.constants) - len(best.snapped) + LEAST_SPARE_ROWS:
        count = f"{rows} different row{'s' * (rows > 1)}"
        found.append(f"With only {count}, many formulas would fit as well as this one.")
    if rows > 1 and np.ptp(problem.y) == 0:
        found.append(f"{problem.target} is the same in every row, so the data show no dependence.")
    elif rows > 1 and problem.constant_columns:
        found.append(
            f"The data cannot show the effect of {_listed(problem, problem.constant_columns)}, "
            f"which is the same in every row. Any effect is hidden in the constants."
        )
    for column in (index for index in used if index not in problem.constant_columns):
        if alike := problem.proportional_to(column):
            are_copies = all(other in problem.copies for other in alike)
            relation = "equals" if are_copies else "is proportional to"
            found.append(
                f"{_listed(problem, [column])} {relation} {_listed(problem, alike)} in every row, "
                f"so the data cannot decide which belongs in the formula."
            )
    if problem.groups is None:
        sample = problem.sample(PROBES, np.random.default_rng(0))
        found += [
            f"{_listed(problem, [column])} takes only {count} values, and the formula has the "
            f"constants to meet any {count}. So the data do not show its shape in that column."
            for column, count in interpolated(best.numeric_tree, sample.columns).items()
            if len(np.unique(problem.columns[column])) == count  # the sample may lack rare ones
        ]
    if exact and _passes_for_a_polynomial(exact, problem):
        found.append(
            "Over this range a polynomial also fits to the table's last digit, and so would many "
            "smooth formulas. A wider range or more digits could tell them apart."
        )
    return tuple(found)


@np.errstate(all="ignore")
def interpolated(tree: Node, columns: np.ndarray) -> dict[int, int]:
    """The columns whose few levels could move anywhere, and the constants would make up for it.

    Each comes with the count of its levels. With two, as in a switch, no shape is claimed.
    """
    found, point, ones = dict[int, int](), tree.free_values(), np.ones(columns.shape[1])
    for column in tree.columns():
        levels, places = np.unique(columns[column], return_inverse=True)
        if not 2 < len(levels) <= min(len(point), columns.shape[1] // 2):
            continue
        step = 1e-7 * np.diff(levels).min() * np.eye(len(columns))[:, [column]]
        slopes = values(tree, columns + step) - values(tree, columns)  # a dose cannot be below 0
        moves = slopes * (places == np.arange(len(levels))[:, None])
        vectors = np.vstack([moves, Program(tree).jacobian(point, columns, ones)[1]]).T
        moves, jacobian = np.hsplit(vectors / (np.abs(vectors).max(axis=0) + 1e-300), [len(levels)])
        if slopes.any() and np.isfinite(vectors).all():
            misfit = jacobian @ np.linalg.lstsq(jacobian, moves)[0] - moves
            found |= {column: len(levels)} if np.abs(misfit).max() < 1e-4 else {}
    return found


@np.errstate(all="ignore")
def _passes_for_a_polynomial(tree: Node, problem: Problem) -> bool:
    """Whether it is none, and yet one meets the rows but for rounding."""
    used = tree.columns()
    if is_polynomial(tree) or len(used) > MOST_SMOOTH_COLUMNS or problem.groups is not None:
        return False
    sample = problem.sample(PROBES, np.random.default_rng(0))
    every = itertools.product(range(DEGREE + 1), repeat=len(used))
    powers = np.array([exponents for exponents in every if sum(exponents) <= DEGREE])
    if sample.distinct_points(used) < 2 * len(powers):
        return False
    steps = sample.columns[used].T - np.median(sample.columns[used], axis=1)
    weights = relative_weights(sample.y, sample.rounding_floor)
    terms = np.prod((steps / np.abs(steps).max(axis=0))[:, None] ** powers, axis=-1)
    terms, target = terms * (weights / weights.min())[:, None], sample.y * weights
    if not np.isfinite(terms).all():
        return False
    return bool(np.std(terms @ np.linalg.lstsq(terms, target)[0] - target) < sample.precision)


def is_polynomial(node: Node) -> bool:
    if not (node.children and node.columns()):
        return True
    last = node.children[-1]
    is_allowed = {
        op.DIV.token: not last.columns(),
        op.POW.token: last.is_number and last.value >= 0 and last.value % 1 == 0,
    }.get(node.token, node.token in _POLYNOMIAL)
    return is_allowed and all(map(is_polynomial, node.children))


def _listed(problem: Problem, columns: list[int]) -> str:
    more = f" and {len(columns) - NAMED_COLUMNS} more" * (len(columns) > NAMED_COLUMNS)
    return ", ".join(repr(problem.names[column]) for column in columns[:NAMED_COLUMNS]) + more
