"""The editors' vocabulary. Trained weights are laid out by it, so it belongs to their format."""

from typing import Any

import jax
import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.population import is_among

COLUMNS = 10  # that the editors see at once

PAD, MASK, HOLE, SEPARATOR = range(4)  # MASK hides one token, and HOLE a subtree
UNKNOWN = 4  # a variable beyond the visible columns
SELF, FIRST, LAST = COPIES = (5, 6, 7)  # in a span: the subtree that it replaces, or its arguments
NUMBERS = np.array([-6, -2.2, -1, -0.4, -0.05, 0.05, 0.4, 1, 2.2, 6], np.float32)
FIRST_NUMBER = 8
FIRST_OPERATOR = FIRST_NUMBER + len(NUMBERS)
_CONSECUTIVE = range(op.ADD.token, op.CBRT.token + 1)
_SCATTERED = (op.INV.token, op.NEG.token, op.HYPOT.token, op.ATAN2.token)
BUILT_IN = (*_CONSECUTIVE, *_SCATTERED)  # the tokens of the operators that the editors may write
# Any other operator is read as one of two symbols, by its arity.
CUSTOM_UNARY, CUSTOM_BINARY = (FIRST_OPERATOR + len(BUILT_IN) + index for index in (0, 1))
FIRST_COLUMN = CUSTOM_BINARY + 1
COUNT = FIRST_COLUMN + COLUMNS

_EDGES = np.array([-3.7, -1.5, -0.67, -0.16, 0, 0.16, 0.67, 1.5, 3.7], np.float32)

TOKENS = np.zeros(FIRST_COLUMN, np.int32)  # by symbol; PAD for those that stand for no one token
TOKENS[FIRST_NUMBER:FIRST_OPERATOR] = op.CONSTANT
TOKENS[FIRST_OPERATOR:] = (*BUILT_IN, op.CUSTOM_IDS[1].start, op.CUSTOM_IDS[2].start)
VALUES = np.zeros(FIRST_COLUMN, np.float32)
VALUES[FIRST_NUMBER:FIRST_OPERATOR] = NUMBERS
ARITY = np.concatenate([op.ARITY[TOKENS], np.zeros(COLUMNS, np.int32)])


def of_operator(token: Any, xp: Any = np) -> Any:
    symbol = xp.where(token >= op.CUSTOM_IDS[2].start, CUSTOM_BINARY, CUSTOM_UNARY)
    for scattered in _SCATTERED:
        symbol = xp.where(token == scattered, FIRST_OPERATOR + BUILT_IN.index(scattered), symbol)
    return xp.where(token < _CONSECUTIVE.stop, token - op.ADD.token + FIRST_OPERATOR, symbol)[()]


def arity(symbols: jax.Array) -> jax.Array:
    unary, binary = (is_among(symbols, np.flatnonzero(count == ARITY)) for count in (1, 2))
    return unary.astype(np.int32) + 2 * binary.astype(np.int32)


def read(xp: Any, tokens: Any, constants: Any, visible_columns: Any) -> Any:
    """Programs [..., L] as symbols. `visible_columns` [..., COLUMNS] holds their numbers, or -1."""
    edges = _EDGES.reshape((1,) * constants.ndim + (-1,))
    number = FIRST_NUMBER + xp.sum(constants[..., None] >= edges, axis=-1, dtype=np.int32)
    is_column = tokens[..., None] - op.FIRST_VARIABLE == visible_columns[..., None, :]
    column_symbols = np.arange(FIRST_COLUMN, COUNT, dtype=np.int32).reshape(*edges.shape[:-1], -1)
    column = xp.max(xp.where(is_column, column_symbols, UNKNOWN), axis=-1)
    symbols = xp.where(tokens >= op.FIRST_VARIABLE, column, of_operator(tokens, xp))
    return xp.where(tokens == op.PAD, PAD, xp.where(tokens <= op.FROZEN, number, symbols))
