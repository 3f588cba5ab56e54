"""Random edits of programs that bring in parts of the true law.

Axes: P parents, C children each, L slots. A child is copied in six runs from a pool of genes: the
parent's start, an operator, what is kept of the subtree, a coefficient, a part of the law, the
parent's end.
"""

from typing import NamedTuple

import numpy as np

from gesr_jax.editors.writing import LONGEST_EDIT
from gesr_jax.language import operators as op
from gesr_jax.language.population import host_arrays
from gesr_jax.language.tree import Node, skeleton
from gesr_jax.training.examples import ends

_NOTHING, _SUBTREE, _ARGUMENT = range(3)  # what is kept
# The pool begins with every operator at its own token, and then these coefficients.
_COEFFICIENTS = ((op.MUL.token, op.CONSTANT, op.MUL.token, op.CONSTANT), (0, 0, 0, 1))
# Each coefficient as it is written, with the start and length of its run among those.
_RUNS = {"": (0, 0), "* 0": (0, 2), "0": (1, 1), "* 1": (2, 2), "1": (3, 1)}


class GraftPattern(NamedTuple):
    """In preorder, it replaces a subtree by: operator, kept, coefficient, part of the law."""

    weight: float
    operator: int = op.PAD
    kept: int = _SUBTREE
    coefficient: str = ""
    has_part: bool = True


PATTERNS = (
    GraftPattern(5, kept=_NOTHING),
    GraftPattern(2, kept=_NOTHING, coefficient="* 1"),
    GraftPattern(6, op.ADD.token, coefficient="* 0"),
    GraftPattern(1.5, op.ADD.token),
    GraftPattern(1.5, op.SUB.token),
    GraftPattern(4, op.MUL.token),
    GraftPattern(3, op.DIV.token),
    GraftPattern(0.4, op.ADD.token, coefficient="0", has_part=False),
    GraftPattern(0.4, op.MUL.token, coefficient="1", has_part=False),
    GraftPattern(1, kept=_ARGUMENT, has_part=False),
)
WRAPPING_WEIGHT = 0.5  # of each function that the law has
ROOT_WEIGHT = 5  # as a place, beside 1 for a leaf and 2 for any other node


class Grafts:
    def __init__(self, law: Node, length: int, rng: np.random.Generator) -> None:
        self._rng, nodes = rng, list(law.walk())
        (law_tokens,), (law_constants,) = host_arrays([law], length)
        self._tokens = np.concatenate([np.arange(op.FIRST_VARIABLE), _COEFFICIENTS[0], law_tokens])
        self._values = np.concatenate(
            [np.zeros(op.FIRST_VARIABLE), _COEFFICIENTS[1], law_constants]
        )
        first = len(self._tokens) - length
        parts = {skeleton(n): (first + at, n.size) for at, n in enumerate(nodes) if not n.is_number}
        self._parts = np.array([part for part in parts.values() if part[1] <= LONGEST_EDIT])
        used = {n.token for n in nodes if len(n.children) == 1 or n.token == op.POW.token}
        self._patterns = PATTERNS + tuple(
            GraftPattern(WRAPPING_WEIGHT, token, _SUBTREE, "1" * (token == op.POW.token), False)
            for token in sorted(used)
        )

    def children(
        self, tokens: np.ndarray, constants: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Tokens and constants [P, C, L], blank if too long, and the new nodes [P, C] in each."""
        (parents, length), rng = tokens.shape, self._rng
        sizes = np.zeros((parents, length + 2), int)  # of each subtree
        for row, program in zip(sizes, tokens, strict=True):
            after = ends(program[program != op.PAD].tolist())
            row[: len(after)] = after - np.arange(len(after))
        odds = np.minimum(sizes, 2)
        odds[:, 0] = ROOT_WEIGHT
        place = np.concatenate([rng.choice(len(row), count, p=row / row.sum()) for row in odds])
        parent = np.repeat(np.arange(parents), count)
        table = [(p.operator, p.kept, *_RUNS[p.coefficient], p.has_part) for p in self._patterns]
        weights = np.array([pattern.weight for pattern in self._patterns])
        chosen = rng.choice(table, len(place), p=weights / weights.sum())
        operator, kept, coefficient, coefficient_size, has_part = chosen.T
        part, part_size = self._parts[rng.integers(len(self._parts), size=len(place))].T

        size, first = sizes[parent, place], sizes[parent, place + 1]
        takes_last = (size > first + 1) & (rng.random(len(place)) < 0.5)
        kept_place = place + ((kept == _ARGUMENT) & (size > 1)) * (1 + first * takes_last)
        start = len(self._tokens) + length * parent
        runs = [
            (start, place),
            (operator, operator != op.PAD),
            (start + kept_place, sizes[parent, kept_place] * (kept != _NOTHING)),
            (op.FIRST_VARIABLE + coefficient, coefficient_size),
            (part, part_size * has_part),
            (start + place + size, sizes[parent, 0] - place - size),
        ]
        starts, extents = np.array(runs).transpose(1, 2, 0)
        index = _joined(starts, extents, length).reshape(parents, count, length)
        written = extents[:, [1, 3, 4]].sum(axis=1).reshape(parents, count)
        token_pool = np.concatenate([self._tokens, tokens.ravel()], dtype=np.int32)
        value_pool = np.concatenate([self._values, constants.ravel()], dtype=np.float32)
        return token_pool[index], value_pool[index], written


def _joined(starts: np.ndarray, extents: np.ndarray, length: int) -> np.ndarray:
    """[N, runs] -> [N, L]: the indices of each row's runs in turn, then 0; all 0 if too many."""
    extents = extents * (extents.sum(axis=1, keepdims=True) <= length)
    flat, index = extents.ravel(), np.zeros((len(starts), length), int)
    shifts = np.repeat(starts.ravel() - (np.cumsum(flat) - flat), flat)
    index[np.arange(length) < extents.sum(axis=1, keepdims=True)] = shifts + np.arange(len(shifts))
    return index
