"""The editors for any other genetic programming, on programs that are lists in preorder."""

import math
import numbers
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from gesr_jax.editors import passes
from gesr_jax.editors.choices import Litter
from gesr_jax.editors.guidance import Guidance, check_guidance
from gesr_jax.editors.outlook import Outlook
from gesr_jax.editors.weights import Editors, load_editors
from gesr_jax.evolution.plans import Plan
from gesr_jax.evolution.sights import make_sight
from gesr_jax.evolution.variation import unpack
from gesr_jax.kernels import backends
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population
from gesr_jax.problem import views
from gesr_jax.problem.options import (
    DEFAULT_MAX_SIZE,
    DEFAULT_OPERATORS,
    SIZE_LIMIT,
    check_options,
    check_whole,
)
from gesr_jax.problem.problem import check_problem

Program = Sequence[str | float]  # such as ["+", "x0", "*", 2.5, "x1"]

PARENTS = 16  # in one pass; longer lists take several
MOST_CHILDREN = 256
SAMPLED_ROWS = 512


class Editor:
    """Suggests edits of programs, in the light of one table.

    A program is a list in preorder of operator names, columns ("x0", "x1", ...) and numbers. The
    editors take any multiple of a program, plus any constant, to be as good as the program, and
    expect its numbers to have been fitted. The numbers that they write are only starts.

    Args:
        X: [rows, features].
        y: One target a row.
        operators: Those that the editors may write. Parents may hold any that `search` knows.
        max_size: The most nodes in a child.
        editors: The folder that `gesr train` wrote; by default the package's own editors.
        greedy: Whether to take the likeliest choices instead of sampling.
        temperature: Of the sampling.
        seed: Seeds the sampling. Each call draws anew.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        operators: Sequence[str] = DEFAULT_OPERATORS,
        max_size: int = DEFAULT_MAX_SIZE,
        editors: str | os.PathLike[str] | Editors | None = None,
        greedy: bool = False,
        temperature: float = 1.0,
        seed: int = 0,
    ) -> None:
        options = check_options(operators=operators, max_size=max_size, seed=seed)
        self._settings = Guidance(greedy=greedy, temperature=temperature)
        self._editors, self._backend = load_editors(editors), backends.choose("auto")
        self._rng, self._max_size = np.random.default_rng(options.seed), options.max_size
        sample = check_problem(X, y).sample(SAMPLED_ROWS, self._rng)
        # The columns stay as they are, since the programs are in the user's units.
        view = views.View(views.plain_view(sample).columns, views.make_view(sample).target)
        self._outlook = Outlook(self._editors, backends.device_of(self._backend), temperature)
        self._outlook.look(
            [make_sight(Plan(view, options.operators, options.max_size), sample, self._rng)]
        )
        self._tokens = {name: own.token for name, own in op.BY_NAME.items()}
        self._tokens |= {
            f"x{column}": op.FIRST_VARIABLE + column for column in range(len(sample.columns))
        }
        self._names = {token: name for name, token in reversed(self._tokens.items())}

    @property
    def longest(self) -> int:
        """The most nodes in a parent that the editors can read. A longer one gets no children."""
        return self._editors.architecture.length

    def propose(self, count: int, children: int = 8) -> list[Program]:
        """`count` whole programs for a first population, from the data alone. Some may repeat."""
        count = check_whole("count", count, 0)
        found: list[Program] = []
        while len(found) < count:
            found += [own for brood in self._mutants(self._arrays([]), children) for own in brood]
        return found[:count]

    def mutate(self, programs: Sequence[Program], children: int = 8) -> list[list[Program]]:
        """Up to that many different children of each program."""
        starts = range(0, len(programs), PARENTS)
        chunks = [self._arrays(programs[first : first + PARENTS]) for first in starts]
        broods = (brood for chunk in chunks for brood in self._mutants(chunk, children))
        return [self._new(own, brood) for own, brood in zip(programs, broods, strict=False)]

    def crossover(
        self, hosts: Sequence[Program], donors: Sequence[Program], children: int = 8
    ) -> list[list[Program]]:
        """For each pair, up to that many copies of the host with a subtree of the donor in it."""
        check_guidance("both", self._editors)
        if len(hosts) != len(donors):
            raise ValueError(f"There are {len(hosts)} hosts, but {len(donors)} donors.")
        own, broods = self._outlook, []
        for first in range(0, len(hosts), PARENTS):
            pair = (self._arrays(side[first : first + PARENTS]) for side in (hosts, donors))
            arguments = (own.knowledge("crossover"), *pair, self._key())
            broods += self._lists(self._run(passes.cross, (self._litter(children),), *arguments))
        return [self._new(host, brood) for host, brood in zip(hosts, broods, strict=False)]

    def _mutants(self, parents: Population, children: int) -> list[list[Program]]:
        own, static = self._outlook, (self._litter(children), SIZE_LIMIT)
        briefing = self._run(passes.brief, (own.sizes, self._backend), parents, own.bench)
        arguments = (own.knowledge("mutation"), briefing, self._key())
        return self._lists(self._run(passes.mutate, static, *arguments))

    def _run(self, function: Any, static: tuple[Any, ...], *arguments: Any) -> Any:
        return self._outlook.stage(function, static, *arguments)(*arguments)

    def _litter(self, children: int) -> Litter:
        brood = check_whole("children", children, 1, MOST_CHILDREN)
        return Litter(self._outlook.sizes, brood, bool(self._settings.greedy))

    def _key(self) -> Any:
        return self._rng.integers(2**32, size=2, dtype=np.uint32), np.uint32(0)

    def _new(self, parent: Program, brood: list[Program]) -> list[Program]:
        if len(parent) > self.longest:
            return []
        distinct = dict.fromkeys(tuple(own) for own in brood if len(own) <= self._max_size)
        plain = [own if isinstance(own, str) else float(f"{own:.6g}") for own in parent]
        return [list(own) for own in distinct if list(own) != plain]

    def _arrays(self, programs: Sequence[Program]) -> Population:
        tokens = np.zeros((1, PARENTS, SIZE_LIMIT), np.int32)
        constants = np.zeros(tokens.shape, np.float32)
        for row, program in enumerate(programs):
            own = self._checked(program)
            if len(own) <= self.longest:
                tokens[0, row, : len(own)] = own
                constants[0, row, : len(own)] = [
                    0 if isinstance(word, str) else word for word in program
                ]
        return Population(tokens, constants)  # type: ignore[arg-type]

    def _checked(self, program: Program) -> list[int]:
        if isinstance(program, str | numbers.Real):
            raise TypeError(
                f"A program is a list in preorder, and programs come in a list; got {program!r}."
            )
        tokens, owed = [], 1
        for word in program:
            is_number = isinstance(word, numbers.Real) and math.isfinite(word) and abs(word) < 1e38
            if not (is_number or (isinstance(word, str) and word in self._tokens)):
                raise ValueError(
                    f"{word!r} is no operator, column or float32 number, in {list(program)}."
                )
            tokens.append(self._tokens[word] if isinstance(word, str) else op.CONSTANT)
            owed = owed + op.ARITY[tokens[-1]] - 1 if owed > 0 else -1
        if owed:
            raise ValueError(f"{list(program)} is not one whole tree in preorder.")
        return tokens

    def _lists(self, genes: jax.Array) -> list[list[Program]]:
        tokens, constants = (
            own[0].tolist() for own in jax.device_get(self._run(unpack, (), genes))
        )

        def words(own: list[int], values: list[float]) -> Program:
            # A gene drops a number's last bit, so six digits are what it keeps.
            return [
                self._names.get(t) or float(f"{v:.6g}")
                for t, v in zip(own, values, strict=True)
                if t
            ]

        return [
            [words(*child) for child in zip(*brood, strict=True) if child[0][0]]
            for brood in zip(tokens, constants, strict=True)
        ]
