"""Limits on a formula's form, and on its shape as a function."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, values
from gesr_jax.problem.options import check_between, check_switch, check_whole, suggestion

NO_LIMIT = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Constraints:
    """What every formula on the front must keep to. `constraints=` also takes these as a dict.

    Attributes:
        max_depth: The most nodes from the root to a leaf.
        nesting: {"sin": {"cos": 0}} allows so many of the inner, one in another, inside the outer.
        arguments: {"exp": 3, "^": (None, 1)} gives the most nodes in an operator's arguments.
        costs: {"sin": 3} makes an operator count as so many nodes, for `max_size` and for `best`.
        required: Columns that must appear.
        offset: False forbids an added constant.
        sign: "positive" or "negative"; 0 is allowed.
        bounds: (lower, upper) of the values, with None for an open side.
        increasing: Columns in which the formula never falls.
        decreasing: Columns in which it never rises.
        ranges: (low, high) by column, over which the last four hold; by default the data's.
    """

    max_depth: int | None = None
    nesting: Mapping[str, Mapping[str, int]] | None = None
    arguments: Mapping[str, Any] | None = None
    costs: Mapping[str, int] | None = None
    required: Sequence[str] = ()
    offset: bool = True
    sign: str | None = None
    bounds: tuple[float | None, float | None] | None = None
    increasing: Sequence[str] = ()
    decreasing: Sequence[str] = ()
    ranges: Mapping[str, tuple[float, float]] | None = None

    def __post_init__(self) -> None:
        for name in ("required", "increasing", "decreasing"):
            given = getattr(self, name)
            listed = given if isinstance(given, list | tuple | set) else [given]
            object.__setattr__(self, name, tuple(map(str, listed)))
        inner = self.nesting.values() if isinstance(self.nesting, Mapping) else ()
        for mapping in (self.nesting, self.arguments, self.costs, self.ranges, *inner):
            if not (mapping is None or isinstance(mapping, Mapping)):
                raise TypeError(f"In constraints, {mapping!r} must be a dict by name.")
        check_switch("offset", self.offset)


def as_constraints(given: Any) -> Constraints:
    if isinstance(given, Constraints):
        return given
    if not isinstance(given, Mapping):
        raise TypeError(
            f"constraints must be a Constraints or a dict of its fields, got {given!r}."
        )
    fields = [field.name for field in dataclasses.fields(Constraints)]
    for name in given.keys() - fields:
        advice = suggestion(str(name), fields) or f" The known ones are: {', '.join(fields)}."
        raise ValueError(f"constraints has no {name!r}.{advice}")
    return Constraints(**given)


def column_of(name: str, names: Sequence[str], option: str) -> int:
    if name not in names:
        raise ValueError(f"{option} names {name!r}, which is no column.{suggestion(name, names)}")
    return names.index(name)


def interval(pair: Any, what: str) -> tuple[float, float]:
    if not (isinstance(pair, list | tuple) and len(pair) == 2):
        raise ValueError(f"{what} must be (low, high), got {pair!r}.")
    low = -math.inf if pair[0] is None else pair[0]
    high = math.inf if pair[1] is None else pair[1]
    check_between(f"The lower end of {what}", low, -math.inf, math.inf)
    check_between(f"The upper end of {what}", high, low, math.inf)
    return float(low), float(high)


class Limits(NamedTuple):
    """Operators and columns by number. It is static under `jit`."""

    max_cost: int
    max_depth: int
    nesting: tuple[tuple[int, int, int], ...]  # outer, inner, the most
    arguments: tuple[tuple[int, int, int], ...]  # operator, which argument, the most nodes
    costs: tuple[tuple[int, int], ...]
    required: tuple[int, ...]
    offset: bool

    def extra_cost(self, tree: Node) -> int:
        costs = dict(self.costs)
        return sum(costs.get(node.token, 1) - 1 for node in tree.walk()) if costs else 0

    def violations(self, tree: Node, rows: np.ndarray) -> Iterator[str]:
        """`rows` [D, N] show which terms are constant, and which columns matter."""
        if _chain(tree, None) > self.max_depth:
            yield "max_depth"
        if self.costs and tree.size + self.extra_cost(tree) > self.max_cost:
            yield "costs"
        for node in tree.walk() if self.nesting or self.arguments else ():
            for outer, inner, most in self.nesting:
                if node.token == outer and any(_chain(c, inner) > most for c in node.children):
                    yield "nesting"
            for token, side, most in self.arguments:
                if node.token == token and node.children[side].size > most:
                    yield "arguments"
        yield from ("required" for column in self.required if not _depends_on(tree, column, rows))
        if not self.offset and has_offset(tree, rows):
            yield "offset"


def same_operator(token: Any) -> Any:
    return token - (token == op.EXPNEG.token) * (op.EXPNEG.token - op.EXP.token)


def _chain(node: Node, token: int | None) -> int:
    """The most such operators, or nodes, on a way down to a leaf."""
    is_counted = token is None or same_operator(node.token) == int(token)
    return is_counted + max((_chain(child, token) for child in node.children), default=0)


def _depends_on(tree: Node, column: int, rows: np.ndarray) -> bool:
    """Not only by name, as x / x does."""
    moved = rows.copy()
    moved[column] = 1.01 * np.roll(rows[column], 1) + (not rows[column].any())
    return not np.allclose(values(tree, moved), values(tree, rows), 1e-11, 0, equal_nan=True)


def has_offset(node: Node, rows: np.ndarray) -> bool:
    def varies(part: Node) -> bool:
        outputs = values(part, rows)
        return not np.ptp(outputs) <= 1e-9 * np.abs(outputs).max()

    if not varies(node):
        return bool(values(node, rows).any())
    if node.token in (op.ADD.token, op.SUB.token):
        return any(has_offset(child, rows) for child in node.children)
    varying = [child for child in node.children if varies(child)]
    numerator_varies = node.token == op.DIV.token and varying[:1] == [node.children[0]]
    is_scaled = node.token == op.MUL.token or numerator_varies
    return is_scaled and len(varying) == 1 and has_offset(varying[0], rows)


def check_limits(given: Constraints, names: Sequence[str], max_size: int) -> Limits | None:
    def tokens(name: str, option: str) -> list[int]:
        if (operator := op.named(name)) is None:
            advice = suggestion(str(name), op.BY_NAME)
            raise ValueError(f"{option} names {name!r}, which is no operator.{advice}")
        is_exp = same_operator(operator.token) == op.EXP.token
        return [op.EXP.token, op.EXPNEG.token] if is_exp else [operator.token]

    nesting = tuple(
        (token, tokens(inner, "nesting")[0], check_whole(f"nesting of {inner!r}", most, 0))
        for outer, inside in (given.nesting or {}).items()
        for token in tokens(outer, "nesting")
        for inner, most in inside.items()
    )
    arguments = []
    for name, most in (given.arguments or {}).items():
        arity = int(op.ARITY[tokens(name, "arguments")[0]])
        sides = most if isinstance(most, list | tuple) else [most] * arity
        if (count := len(sides)) != arity:
            raise ValueError(f"arguments gives {count} limits for {name!r}, which has {arity}.")
        arguments += [
            (token, side, check_whole(f"arguments of {name!r}", limit, 1))
            for token in tokens(name, "arguments")
            for side, limit in enumerate(sides)
            if limit is not None and limit != -1  # PySR's way to say none
        ]
    costs = tuple(
        (token, check_whole(f"The cost of {name!r}", cost, 1, NO_LIMIT))
        for name, cost in (given.costs or {}).items()
        for token in tokens(name, "costs")
    )
    required = tuple(sorted({column_of(name, names, "required") for name in given.required}))
    depth = NO_LIMIT if given.max_depth is None else check_whole("max_depth", given.max_depth, 1)
    if 2 * len(required) - 1 > max_size or len(required) > 2 ** min(depth - 1, 10):
        limit = f"max_size={max_size}" if 2 * len(required) - 1 > max_size else f"max_depth={depth}"
        raise ValueError(f"{len(required)} required columns cannot all appear within {limit}.")
    limits = Limits(max_size, depth, nesting, tuple(arguments), costs, required, given.offset)
    return None if limits[1:] == (NO_LIMIT, (), (), (), (), True) else limits
