"""Custom operators and a custom loss, as straight-line code for the compiled kernels.

Each custom id has three subroutines: (a, b) -> value, and (a, b, value) -> the derivative in a, and
in b. The last is the loss's, which is like `losses.CUSTOM`. Row 0 of a subroutine holds its number
of rows, which is 0 if it is absent, and the rows of its three outputs. From row 3 on, each is a
step: an operation, and the rows of three operands, of which 0 to 2 stand for the inputs.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from gesr_jax.kernels.translation import INPUTS, Step, Translator, Untranslatable
from gesr_jax.language import operators as op

_FIRST_ID = op.CUSTOM_IDS[1].start
_LOSS = 3 * (op.FIRST_VARIABLE - _FIRST_ID)
MOST_ROWS = 512


class Subroutines(NamedTuple):
    """As bytes, so that it can be static under `jit`, and name a compiled search by its content."""

    steps: bytes  # [subroutines, rows, 4] int32
    numbers: bytes  # [subroutines, rows] float64

    def arrays(self, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.frombuffer(self.numbers).reshape(_LOSS + 1, -1)
        return np.frombuffer(self.steps, np.int32).reshape(*numbers.shape, 4), numbers.astype(dtype)


def translate(
    operators: Sequence[op.Primitive], loss: Callable[..., Any] | None, dtype: Any
) -> Subroutines:
    """For calls in that precision. Raises `Untranslatable`, with the function's name and why."""
    by_index: dict[int, list[Step]] = {}
    for operator in operators:
        traced = functools.partial(_value_and_partials, operator)
        steps, (value, *partials) = _translated(operator.name, traced, operator.arity, dtype)
        first = 3 * (operator.token - _FIRST_ID)
        by_index[first] = _needed(steps, [value], {})
        known = {value: 2} if value >= INPUTS else {}
        by_index |= {first + 1 + i: _needed(steps, [row], known) for i, row in enumerate(partials)}
    if loss:
        by_index[_LOSS] = _needed(*_translated("the loss", loss, 3, dtype), {})
    table = np.zeros((_LOSS + 1, max(map(len, by_index.values())), 4), np.int32)
    numbers = np.zeros(table.shape[:2])
    for index, subroutine in by_index.items():
        for row, (operation, operands, number) in enumerate(subroutine):
            table[index, row, : 1 + len(operands)] = operation, *operands
            numbers[index, row] = float.fromhex(number)
    return Subroutines(table.tobytes(), numbers.tobytes())


def _value_and_partials(operator: op.Primitive, *arguments: Any) -> tuple[Any, ...]:
    value = operator.apply(jnp, *arguments)
    return value, *operator.partials(jnp, value, *arguments)


def _translated(
    name: str, function: Callable[..., Any], arity: int, dtype: Any
) -> tuple[list[Step], list[int]]:
    translator = Translator()
    try:
        outputs = translator.rows_of(function, arity, dtype)
    except Untranslatable as reason:
        raise Untranslatable(f"{name} {reason}") from None
    if len(translator.steps) > MOST_ROWS:
        raise Untranslatable(f"{name} takes more than {MOST_ROWS} steps, with its derivatives")
    return translator.steps, outputs


def _needed(steps: list[Step], outputs: list[int], known: dict[int, int]) -> list[Step]:
    """The subroutine for those rows. `known` says which input holds a row already."""
    places, wanted = {row: row for row in range(INPUTS)} | known, set(outputs)
    for row in reversed(range(len(steps))):
        if row in wanted and row not in places:
            wanted.update(steps[row].operands)
    rows = sorted(wanted - set(places))
    places |= {row: place for place, row in enumerate(rows, INPUTS)}
    header = Step(INPUTS + len(rows), tuple(places[row] for row in outputs))
    body = [steps[row] for row in rows]
    moved = (step._replace(operands=tuple(places[row] for row in step.operands)) for step in body)
    return [header, *steps[1:INPUTS], *moved]
