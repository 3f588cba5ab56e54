"""Fits every small formula of one or two columns, or of the one variable that they reduce to."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gesr_jax.kernels.contract import OFFSET, SCALE
from gesr_jax.language import operators as op
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.measures import NODE_COST
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.base import Proposal, SearchState, Source, Steps, resumed
from gesr_jax.sources.multistart import (
    BATCH,
    ROWS,
    SLOTS,
    Multistart,
    compile_fits,
    why_no_multistart,
)

Program = tuple[int, ...]
NUMBER: Program = (op.CONSTANT,)
# Where the last argument is a leaf, whose sign is free, the first adds nothing to the second.
_REDUNDANT = {op.SUB.token: op.ADD.token, op.EXPNEG.token: op.EXP.token}
MOST_NODES = 9  # so that the coefficients of five columns still fit in the slots


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Exhaustive(Source):
    waits_for = ("textbook forms",)
    after: int = 150_000
    starts: int = 2  # for each formula; then the best have a batch to themselves
    proposed: int = 8

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if options.custom:
            return "Your own operators do not run in the C++ kernel."
        return why_no_multistart(problem, options)

    def _proposals(
        self,
        search: SearchState,
        tokens: np.ndarray,
        starts: np.ndarray,
        priors: np.ndarray,
        reduction: ChangeOfVariables | None = None,
    ) -> Iterator[Proposal]:
        rng = np.random.default_rng(search.options.seed)
        linear_scaling = SCALE if reduction else SCALE | OFFSET
        fitter = Multistart(search.sample(ROWS, rng), tokens, starts, linear_scaling, reduction)
        for batch, first in enumerate(range(0, self.starts * len(tokens), BATCH), 1):
            fitter.fit(np.arange(first, first + BATCH) % len(tokens), rng)
            if batch % fitter.batches_a_step == 0:
                yield Proposal()
        fitter.refine(priors, BATCH // 8, rng)
        yield Proposal(list(fitter.likeliest(priors, self.proposed, search.polisher())))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExhaustiveSearch(_Exhaustive):
    """Each column has a free coefficient, and the whole a free scale and offset. None is a node."""

    name = "small formulas"
    most_columns: int = 2
    most_formulas: int = 50_000

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if len(problem.searched_columns) > self.most_columns:
            return f"It needs at most {self.most_columns} columns that vary."
        return super().why_skipped(problem, options)

    def load(self) -> None:
        compile_fits(SCALE | OFFSET)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        columns, operators = search.problem.searched_columns, search.options.operators
        by_size = every_formula(columns, operators, self.most_formulas)
        yield from resumed(self._proposals(search, *_programs(by_size, [()])), memory)
        memory["complete_size"] = len(by_size)
        return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SmallFunctions(_Exhaustive):
    """Of a single variable. Each, alone or on a baseline, multiplies or divides a power of it."""

    name = "small functions"
    proposed: int = 4
    most_formulas: int = 3000
    powers: tuple[float, ...] = (0, 0.5, -0.5, 1, -1)

    def load(self) -> None:
        compile_fits(SCALE)

    def reduced_steps(
        self, search: SearchState, change: ChangeOfVariables, memory: dict[str, Any]
    ) -> Steps:
        if not (singles := search.single_variables(change)):
            return None
        by_size = every_formula([0], search.options.operators, self.most_formulas)
        power, baseline = (op.POW.token, op.FIRST_VARIABLE, op.FROZEN), (op.ADD.token, *NUMBER)
        prefixes = [(o.token, *power, *rest) for o in (op.MUL, op.DIV) for rest in ((), baseline)]
        has_roots = bool({op.SQRT.token, op.POW.token} & search.options.operators)
        exponents = [exponent for exponent in self.powers if has_roots or exponent % 1 == 0]
        tokens, starts, priors = _programs(by_size, prefixes * len(exponents))
        starts[:, len(power)] = np.repeat(exponents, len(tokens) // len(exponents))
        reduced = (self._proposals(search, tokens, starts, priors, single) for single in singles)
        yield from resumed(itertools.chain(*reduced), memory)
        return None


def _programs(
    by_size: list[list[Program]], prefixes: Sequence[Program]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tokens, the starts and the priors of all of them after each prefix in turn."""
    programs = [(*p, *program) for p in prefixes for level in by_size for program in level]
    tokens = np.full((len(programs), SLOTS), op.PAD, np.int32)
    for row, program in enumerate(programs):
        tokens[row, : len(program)] = program
    sizes = np.repeat(np.arange(len(by_size)), list(map(len, by_size)))
    priors = NODE_COST * np.add.outer(list(map(len, prefixes)), sizes).ravel()
    return tokens, np.where(tokens == op.CONSTANT, np.nan, 0), priors


def every_formula(
    columns: Sequence[int], operators: frozenset[int], most: int
) -> list[list[Program]]:
    """Those of 1, 2, ... nodes, for as long as a whole size keeps the count within `most`."""
    by_size: list[list[Program]] = [
        [(op.MUL.token, *NUMBER, op.FIRST_VARIABLE + c) for c in columns]
    ]
    while len(by_size) < MOST_NODES:
        level: list[Program] = []
        room = most - sum(map(len, by_size))
        for program in _one_node_larger(by_size, operators):
            if len(level) == room:
                return by_size
            level.append(program)
        by_size.append(level)
    return by_size


def _one_node_larger(by_size: list[list[Program]], operators: frozenset[int]) -> Iterator[Program]:
    smaller = [[NUMBER, *by_size[0]], *by_size[1:]][: len(by_size) - 1]
    pairs = [itertools.product(*sizes) for sizes in zip(smaller, reversed(smaller), strict=True)]
    by_arity: dict[int, list[Any]] = {
        1: [(one,) for one in by_size[-1]],
        2: [*itertools.chain(*pairs)],
    }
    leaves = {NUMBER, *by_size[0]}
    for token in sorted(operators):
        commutes = token in (op.ADD.token, op.MUL.token)
        is_redundant = _REDUNDANT.get(token) in operators
        for arguments in by_arity[op.ARITY[token]]:
            is_repeat = commutes and arguments[0] > arguments[1]
            is_repeat |= is_redundant and arguments[-1] in leaves
            if not (is_repeat or arguments == (NUMBER, NUMBER)):
                yield (token, *itertools.chain(*arguments))
