"""A table as the editors see it: a few rows and ten columns, described without their units.

This runs on the host, once a table. Axes: S tables, W columns, R rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gesr_jax.editors.symbols import COLUMNS

TINY = 1e-30


class EditorTable(NamedTuple):
    columns: Any  # [W, R] float32; rows past the table's last repeat earlier ones
    target: Any  # [R] float32
    weights: Any  # [R] float32, with a sum of 1; 0 in the repeats
    visible_columns: Any  # [COLUMNS] int32: the columns that the editors see, then -1


class TableFeatures(NamedTuple):
    """The input of the data encoder."""

    rows: Any  # [S, R, features]
    has_row: Any  # [S, R] bool
    summaries: Any  # [S, COLUMNS + 1, features]: of each visible column, and of the target
    has_column: Any  # [S, COLUMNS] bool


class HintData(NamedTuple):
    """What programs are tried against, to give the editors their hints."""

    columns: Any  # [S, W, R]
    root_weights: Any  # [S, R], of norm 1
    target: Any  # [S, R]: centred, times `root_weights`, of norm 1
    basis: Any  # [S, R, 1 + COLUMNS * functions]: 1, then simple functions of each column
    visible_columns: Any  # [S, COLUMNS]


def make_table(
    columns: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    rows: int,
    width: int = COLUMNS,
    visible_columns: list[int] | None = None,
) -> EditorTable:
    """Takes rows evenly by the rank of their target, so that their order does not matter."""
    order = np.lexsort((weights, *columns, target))
    order = order[weights[order] > 0]
    count = min(rows, len(order))
    chosen = np.resize(order[np.linspace(0, len(order) - 1, count).round().astype(int)], rows)
    wide = np.ones((width, rows), np.float32)
    wide[: len(columns)] = np.clip(columns[:, chosen], -1e37, 1e37)
    shares = weights[chosen] / weights[chosen].max() * (np.arange(rows) < count)
    shares = np.where(shares > 0, np.maximum(shares / shares.sum(), TINY), 0)
    seen = list(range(len(columns))) if visible_columns is None else visible_columns
    scaled = (target[chosen] / (np.abs(target[chosen]).max() or 1)).astype(np.float32)
    visible = np.array(seen + [-1] * (COLUMNS - len(seen)), np.int32)
    return EditorTable(wide, scaled, shares.astype(np.float32), visible)


def choose_columns(
    columns: np.ndarray, target: np.ndarray, usable: list[int], rng: np.random.Generator
) -> list[int]:
    """Of more than ten columns, the seven whose ranks best explain the target's, and any three."""
    if len(usable) <= COLUMNS:
        return usable
    ranks = np.argsort(np.argsort([*columns[usable], target], kind="stable"), kind="stable")
    ranks = _standard(ranks.astype(float), np.ones((1, len(target))))
    # The squares catch a target that rises on both sides, or whose spread grows.
    moments = _standard(np.stack([ranks, ranks**2]), np.ones((1, 1, len(target))))
    strength = np.sum((moments[:, :-1] @ moments[:, -1].T) ** 2, axis=(0, 2))
    order = np.array(usable)[np.argsort(-strength, kind="stable")]
    others = rng.choice(order[7:], COLUMNS - 7, replace=False)
    return sorted([*order[:7].tolist(), *others.tolist()])


def table_features(tables: EditorTable) -> TableFeatures:
    has_row, has_column = tables.weights > 0, tables.visible_columns >= 0
    used = has_row[:, None].astype(float)
    values = np.concatenate([_visible_values(tables), tables.target[:, None]], axis=1)
    present = np.pad(has_column, ((0, 0), (0, 1)), constant_values=True)[..., None]
    logs = _logs(values)
    plain, relative = _standard(values, used), _standard(logs, used)
    cells = np.stack([np.sign(values), np.tanh(logs / 4), np.arcsinh(plain), np.arcsinh(relative)])
    spread = np.sqrt(_mean((logs - _mean(logs, used)) ** 2, used))
    per_column = [
        _mean(np.sign(values), used),
        np.tanh(_mean(logs, used) / 4),
        np.log1p(spread),
        np.tanh(np.arcsinh(values.min(axis=-1, keepdims=True)) / 3),
        np.tanh(np.arcsinh(values.max(axis=-1, keepdims=True)) / 3),
        np.arcsinh(_mean(plain**3, used)),
        np.broadcast_to(used.mean(axis=-1, keepdims=True), spread.shape),
    ]
    power_law, line = (_regression(z * present * used, used) for z in (relative, plain))
    exponents = power_law[..., :1] * spread[:, -1:] / (spread + 1e-9)
    wholeness = np.cos(2 * np.pi * np.clip(exponents, -4, 4))
    summaries = [*per_column, np.tanh(exponents / 2) * 2, wholeness, power_law, line]
    rows = (cells * present).transpose(1, 3, 2, 0).reshape(*has_row.shape, -1).astype(np.float32)
    by_column = (np.concatenate(summaries, axis=-1) * present).astype(np.float32)
    return TableFeatures(rows, has_row, by_column, has_column)


def hint_data(tables: EditorTable) -> HintData:
    weights = tables.weights.astype(float)
    mean = np.sum(weights * tables.target, axis=-1, keepdims=True)
    centred = (tables.target - mean) * weights**0.5
    x = _visible_values(tables)
    logs = _logs(x)
    powers = np.stack([x, x * x, np.sign(x) * np.exp(-logs)])
    powers /= np.abs(powers).max(axis=-1, keepdims=True) + 1e-300
    functions = [logs - _mean(logs, weights[:, None]), *powers, np.sin(x), np.cos(x)]
    basis = np.stack(functions, axis=2) * (tables.visible_columns >= 0)[..., None, None]
    basis = basis.transpose(0, 3, 1, 2).reshape(*weights.shape, -1)
    basis = np.concatenate([np.ones((*weights.shape, 1)), basis], axis=-1)
    target = centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-300)
    roots, target, basis = (part.astype(np.float32) for part in (weights**0.5, target, basis))
    return HintData(tables.columns, roots, target, basis, tables.visible_columns)


def _visible_values(tables: EditorTable) -> np.ndarray:
    visible = tables.visible_columns[..., None]
    return np.take_along_axis(tables.columns, visible, axis=1).astype(float)


def _logs(values: np.ndarray) -> np.ndarray:
    """Of magnitudes, with a floor that keeps a value near 0 from ruling."""
    sizes = np.abs(values)
    median, largest = np.median(sizes, axis=-1, keepdims=True), sizes.max(axis=-1, keepdims=True)
    return np.log(sizes + 1e-4 * median + 1e-9 * largest + TINY)


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.sum(values * weights, axis=-1, keepdims=True) / weights.sum(axis=-1, keepdims=True)


def _standard(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = values - _mean(values, weights)
    size = np.abs(values).max(axis=-1, keepdims=True)
    return centred / (np.sqrt(_mean(centred**2, weights)) + 1e-7 * size + 1e-300)


def _regression(scores: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Regresses the last of `scores` [S, COLUMNS + 1, R] on the others and their squares.

    Gives each column its slope, that slope's and its curvature's significance, how strongly it
    interacts with another column, and the share that is left unexplained.
    """
    x, y = scores[:, :-1], scores[:, -1:]
    design = np.concatenate([x, (x**2 - _mean(x**2, used)) * used], axis=1)
    inverse = np.linalg.inv(design @ design.mT + 1e-3 * np.eye(2 * COLUMNS))
    slopes = inverse @ (design @ y.mT)
    left = y - slopes.mT @ design
    unexplained = _mean(left**2, used) + 1e-7
    errors = np.sqrt(unexplained * np.diagonal(inverse, axis1=1, axis2=2)[..., None])
    significance = np.arcsinh(slopes / errors) / 3
    products = (x * left) @ x.mT / np.sqrt(unexplained) / used.sum(axis=-1, keepdims=True)
    interaction = 3 * np.abs(products).max(axis=-1, keepdims=True)
    parts = [slopes[:, :COLUMNS].clip(-3, 3), *np.split(significance, 2, axis=1), interaction]
    facts = np.pad(np.concatenate(parts, axis=-1), ((0, 0), (0, 1), (0, 0)))
    misfit = np.broadcast_to(np.log(unexplained) / 6, facts[..., :1].shape)
    return np.concatenate([facts, misfit], axis=-1)
