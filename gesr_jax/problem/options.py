"""The options of a search, checked."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any

from gesr_jax.language import operators as op
from gesr_jax.language.custom import Operator, tokens_for

DEFAULT_OPERATORS = (
    *("+", "-", "*", "/", "^", "square", "cube", "sqrt"),
    *("exp", "expneg", "log", "sin", "cos", "tanh", "abs", "asin"),
)
DEFAULT_SECONDS = 10.0
DEFAULT_MAX_STEPS = 5000
DEFAULT_MAX_SIZE = 40
SIZE_LIMIT = 64


@dataclasses.dataclass(frozen=True)
class Options:
    time_limit: float  # inf for none
    max_evaluations: float  # inf for none
    seed: int
    operators: frozenset[int]  # token ids
    max_size: int
    scaling: bool
    polish: bool
    snap: bool
    prior: str
    noise: str = "auto"  # `check_setup` checks it against the target

    @property
    def has_default_operators(self) -> bool:
        return self.operators == _tokens(DEFAULT_OPERATORS)

    @property
    def custom(self) -> tuple[op.CustomToken, ...]:
        return tuple(sorted(token for token in self.operators if isinstance(token, op.CustomToken)))


def check_options(
    *,
    time_limit: Any = None,
    max_evaluations: Any = None,
    seed: Any = 0,
    operators: Any = DEFAULT_OPERATORS,
    max_size: Any = DEFAULT_MAX_SIZE,
    scaling: Any = True,
    polish: Any = True,
    snap: Any = True,
    prior: Any = "science",
    noise: Any = "auto",
) -> Options:
    if time_limit is None:
        time_limit = DEFAULT_SECONDS if max_evaluations is None else math.inf
    if not _is_number(time_limit) or not time_limit > 0:
        raise ValueError(f"time_limit must be a positive number of seconds, got {time_limit!r}.")
    if not (isinstance(prior, str) and prior in ("science", "uniform")):
        raise ValueError(f"prior must be 'science' or 'uniform', got {prior!r}.")
    return Options(
        float(time_limit),
        math.inf if max_evaluations is None else check_whole("max_evaluations", max_evaluations, 1),
        check_whole("seed", seed, 0),
        _tokens(operators),
        check_whole("max_size", max_size, 1, SIZE_LIMIT),
        check_switch("scaling", scaling),
        check_switch("polish", polish),
        check_switch("snap", snap),
        prior,
        noise,
    )


def check_switch(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def suggestion(wrong: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(wrong, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def check_whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if not (_is_number(value) and least <= value <= most and value % 1 == 0):
        allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {allowed}, got {value!r}.")
    return int(value)


def check_between(name: str, value: Any, least: float, most: float) -> None:
    if not (_is_number(value) and least <= value <= most):
        raise ValueError(f"{name} must be a number from {least} to {most}, got {value!r}.")


def _tokens(operators: Any) -> frozenset[int]:
    if isinstance(operators, str) or not isinstance(operators, Iterable):
        raise TypeError(f"operators must be a list such as ['+', '*', 'sin'], got {operators!r}.")
    given = [Operator(getattr(o, "__name__", ""), o) if callable(o) else o for o in operators]
    names = [entry for entry in given if not isinstance(entry, Operator)]
    for name in names:
        if not isinstance(name, str) or name not in op.BY_NAME:
            known = [operator.name for operator in op.OPERATORS]
            raise ValueError(
                f"operators holds the unknown {name!r}.{suggestion(str(name), known)} "
                f"The known ones are: {' '.join(known)}"
            )
    if not given:
        raise ValueError("operators is empty; give at least one.")
    custom = [entry for entry in given if isinstance(entry, Operator)]
    if len({*names, *(operator.name for operator in custom)}) < len({*names}) + len(custom):
        raise ValueError("Two of your operators have the same name.")
    built_in = frozenset(op.BY_NAME[name].token for name in names)
    return built_in.union(tokens_for(custom, built_in))
