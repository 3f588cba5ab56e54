"""The editors' vocabulary. Trained weights are laid out by it, so it belongs to their format."""

from typing import Any

import jax
import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.population import arities

COLUMNS = 10  # that the editors see at once

PAD, MASK, HOLE, SEPARATOR = range(4)  # MASK hides one token, and HOLE a subtree
UNKNOWN = 4  # a variable beyond the visible columns
SELF, FIRST, LAST = COPIES = (5, 6, 7)  # in a span: the subtree that it replaces, or its arguments
NUMBERS = np.array([-6, -2.2, -1, -0.4, -0.05, 0.05, 0.4, 1, 2.2, 6], np.float32)
FIRST_NUMBER = 8
FIRST_OPERATOR, OPERATOR_COUNT = FIRST_NUMBER + len(NUMBERS), 24
FIRST_COLUMN = FIRST_OPERATOR + OPERATOR_COUNT
COUNT = FIRST_COLUMN + COLUMNS

_EDGES = np.array([-3.7, -1.5, -0.67, -0.16, 0, 0.16, 0.67, 1.5, 3.7], np.float32)

TOKENS = np.zeros(FIRST_COLUMN, np.int32)  # by symbol; PAD for those that stand for no one token
TOKENS[FIRST_NUMBER:FIRST_OPERATOR] = op.CONSTANT
TOKENS[FIRST_OPERATOR:] = op.ADD.token + np.arange(OPERATOR_COUNT)
VALUES = np.zeros(FIRST_COLUMN, np.float32)
VALUES[FIRST_NUMBER:FIRST_OPERATOR] = NUMBERS
ARITY = np.concatenate([op.ARITY[TOKENS], np.zeros(COLUMNS, np.int32)])


def of_operator(token: Any) -> Any:
    return token - op.ADD.token + FIRST_OPERATOR


def arity(symbols: jax.Array) -> jax.Array:
    return arities(symbols - of_operator(0)) * (symbols < FIRST_COLUMN)


def read(xp: Any, tokens: Any, constants: Any, visible_columns: Any) -> Any:
    """Programs [..., L] as symbols. `visible_columns` [..., COLUMNS] holds their numbers, or -1."""
    edges = _EDGES.reshape((1,) * constants.ndim + (-1,))
    number = FIRST_NUMBER + xp.sum(constants[..., None] >= edges, axis=-1, dtype=np.int32)
    is_column = tokens[..., None] - op.FIRST_VARIABLE == visible_columns[..., None, :]
    column_symbols = np.arange(FIRST_COLUMN, COUNT, dtype=np.int32).reshape(*edges.shape[:-1], -1)
    column = xp.max(xp.where(is_column, column_symbols, UNKNOWN), axis=-1)
    # Operators outside the vocabulary are read as others that training never drew.
    stand_in = xp.where(tokens >= op.CUSTOM_IDS[2].start, op.MIN.token, op.ERF.token)
    operator = of_operator(xp.where(tokens > op.RELU.token, stand_in, tokens))
    symbols = xp.where(tokens >= op.FIRST_VARIABLE, column, operator)
    return xp.where(tokens == op.PAD, PAD, xp.where(tokens <= op.FROZEN, number, symbols))
