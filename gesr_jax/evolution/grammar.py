"""What an island may build programs from, as tables to draw from uniformly.

The tables are traced values, so a new operator set or rate compiles nothing.
"""

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language import operators as op

TABLE_SIZE = 1024

# An edit replaces one subtree S by a pattern, written in preorder with operators and these marks:
#   S  the subtree itself        A, Z  its first and last argument
#   N  a new operand: a variable, a random tree, or a subtree of this or another parent
#   U, B  a random operator of one or two arguments
#   c  a random constant         0, 1  a free constant that starts there
#   k  a whole exponent, frozen, since a negative base has no other powers
# Patterns with 0 or 1 start as good as their parent, so a few fitting steps show what they add.
MARKS = ("", "S", "A", "Z", "N", "U", "B", "c", "0", "1", "k")
EDITS = {
    "N": 14,
    "c": 2,
    "S": 4,
    "A": 4,
    "Z": 3,
    "B A Z": 4,
    "B Z A": 1.5,
    "U A": 3,
    "U S": 6,
    "B S N": 16,
    "B N S": 6,
    "B A N": 2,
    "B S c": 2,
    "B c S": 1,
    "U B S N": 2,
    "B S U N": 3,
    "U * c S": 2,
    "* 1 S": 2,
    "+ S 0": 2,
    "^ S 1": 1,
    "^ S k": 0.5,
    "+ S * 0 N": 6,
    "+ S * 0 U N": 2,
    "+ S * 0 U * c N": 4,
    "* S ^ N 0": 1.5,
    "B + S 0 N": 2,
    "B S + 1 * 0 N": 4,
    "B S U * c N": 3,
    "B S U + 1 * 0 N": 2,
}

CUSTOM_WEIGHT = 4  # whoever writes an operator expects it in the law

LEAF, UNARY, BINARY = 1, 2, 3  # the nodes of a shape; 0 is padding
SHAPE_LENGTH = 7


class Grammar(NamedTuple):
    """One island's tables. Stacked, every field has islands as its first axis."""

    edits: Any  # [TABLE_SIZE] places in EDITS
    shapes: Any  # [TABLE_SIZE] rows of `tree_shapes()`
    variables: Any  # [TABLE_SIZE] tokens
    unary: Any  # [TABLE_SIZE] tokens
    binary: Any  # [TABLE_SIZE] tokens
    max_size: Any  # []


def make_grammar(operators: frozenset[int], columns: list[int], max_size: int) -> Grammar:
    def of_arity(arity: int) -> dict[int, float]:
        tokens = (token for token in sorted(operators) if op.ARITY[token] == arity)
        return {int(t): getattr(op.BY_TOKEN.get(t), "weight", CUSTOM_WEIGHT) for t in tokens}

    unary, binary = of_arity(1), of_arity(2)
    edits = np.array(list(EDITS.values())) * are_usable(EDITS, operators)
    if not {op.SQUARE.token, op.CUBE.token} <= operators:
        edits[list(EDITS).index("^ S k")] *= 10
    node_weights = np.array([1, 0.8, 0.3 * bool(unary), 0.6 * bool(binary)])  # favours small trees
    nodes, sizes = tree_shapes()
    shapes = node_weights[nodes].prod(axis=1) * (sizes[:, 0] > 1)
    return Grammar(
        weighted_table(dict(enumerate(edits))),
        weighted_table(dict(enumerate(shapes))),
        weighted_table({op.FIRST_VARIABLE + column: 1 for column in columns}),
        weighted_table(unary),
        weighted_table(binary),
        np.int32(max_size),
    )


def are_usable(patterns: Collection[str], operators: frozenset[int]) -> np.ndarray:
    """Whether each pattern can be written with these operators."""
    arities = {op.ARITY[token] for token in operators}
    missing = {o.name for o in op.OPERATORS if o.token not in operators}
    missing |= {mark for mark, arity in (("U", 1), ("B", 2)) if arity not in arities}
    return np.array([missing.isdisjoint(pattern.split()) for pattern in patterns])


def weighted_table(weights: Mapping[int, float]) -> np.ndarray:
    """[TABLE_SIZE]: the keys, each as often as its weight asks."""
    if not weights:
        return np.zeros(TABLE_SIZE, np.int32)
    edges = np.cumsum(list(weights.values()))
    points = (np.arange(TABLE_SIZE) + 0.5) / TABLE_SIZE * edges[-1]
    return np.array(list(weights), np.int32)[np.searchsorted(edges, points)]


def encoded(patterns: Collection[str], marks: tuple[str, ...]) -> np.ndarray:
    """[patterns, words]: an index into `marks`, or their count plus an operator's token."""
    table = np.zeros((len(patterns), max(len(text.split()) for text in patterns)), np.int32)
    for row, pattern in zip(table, patterns, strict=True):
        for slot, word in enumerate(pattern.split()):
            row[slot] = marks.index(word) if word in marks else len(marks) + op.BY_NAME[word].token
    return table


@functools.cache
def tree_shapes() -> tuple[np.ndarray, np.ndarray]:
    """Every tree up to SHAPE_LENGTH nodes, in preorder: the nodes, and their subtrees' sizes."""

    def of_size(size: int) -> Iterator[list[tuple[int, int]]]:
        if size == 1:
            yield [(LEAF, 1)]
            return
        yield from ([(UNARY, size), *below] for below in of_size(size - 1))
        for left in range(1, size - 1):
            pairs = itertools.product(of_size(left), of_size(size - 1 - left))
            yield from ([(BINARY, size), *a, *b] for a, b in pairs)

    shapes = [shape for size in range(1, SHAPE_LENGTH + 1) for shape in of_size(size)]
    table = np.array([shape + [(0, 0)] * (SHAPE_LENGTH - len(shape)) for shape in shapes], np.int32)
    return table[..., 0], table[..., 1]
