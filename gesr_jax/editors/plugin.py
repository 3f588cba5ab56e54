"""The editors for any other genetic programming, on programs that are lists in preorder."""

import dataclasses
import math
import numbers
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from gesr_jax.editors import passes, writing
from gesr_jax.editors.choices import OffspringSpec
from gesr_jax.editors.encoding_cache import EncodingCache
from gesr_jax.editors.guidance import Guidance, check_guidance
from gesr_jax.editors.symbols import COLUMNS
from gesr_jax.editors.weights import Editors, load_editors
from gesr_jax.evolution.island_configs import IslandConfig
from gesr_jax.evolution.island_data import make_island_data
from gesr_jax.evolution.variation import unpack
from gesr_jax.kernels import backends
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population
from gesr_jax.problem import options, transforms
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import DEFAULT_MAX_SIZE, DEFAULT_OPERATORS, SIZE_LIMIT, check_whole

Program = Sequence[str | float]  # such as ["+", "x0", "*", 2.5, "x1"]

PARENTS = 16  # in one pass; longer lists take several
MOST_CHILDREN = 256
SAMPLED_ROWS = 512
LARGEST = 1e30  # a larger number is read as this, to stay within float32
FIRST_MARK = 1024  # above any number that the editors write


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
        checked = options.check_options(operators=operators, max_size=max_size, seed=seed)
        self._settings = Guidance(greedy=greedy, temperature=temperature)
        self._editors, self._backend = load_editors(editors), backends.choose("auto")
        self._rng, self._max_size = np.random.default_rng(checked.seed), checked.max_size
        sample = check_problem(X, y).sample(SAMPLED_ROWS, self._rng)
        # The columns stay as they are, since the programs are in the user's units.
        columns = transforms.identity_transform(sample).columns
        transform = transforms.DataTransform(columns, transforms.make_transform(sample).target)
        config = IslandConfig(transform, checked.operators, checked.max_size)
        self._island = make_island_data(config, sample, self._rng)
        device = backends.device_of(self._backend)
        self._encodings = EncodingCache(self._editors, device, temperature)
        self._encodings.look([self._island])
        self._tokens = {name: operator.token for name, operator in op.BY_NAME.items()}
        self._tokens |= {f"x{i}": op.FIRST_VARIABLE + i for i in range(len(sample.columns))}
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
            offspring = self._mutants([[]] * PARENTS, self._arrays([]), children)
            found += [child for siblings in offspring for child in siblings]
        return found[:count]

    def mutate(self, programs: Sequence[Program], children: int = 8) -> list[list[Program]]:
        """Up to that many different children of each program."""
        offspring = []
        for first in range(0, len(programs), PARENTS):
            some = programs[first : first + PARENTS]
            mutants = self._mutants(some, self._arrays(some), children)
            # One that is too long is read as a hole, and would get unrelated children.
            for parent, found in zip(some, mutants, strict=True):
                offspring.append(self._new(parent, found) if len(parent) <= self.longest else [])
        return offspring

    def crossover(
        self, hosts: Sequence[Program], donors: Sequence[Program], children: int = 8
    ) -> list[list[Program]]:
        """For each pair, up to that many copies of the host with a subtree of the donor in it."""
        check_guidance("both", self._editors)
        if len(hosts) != len(donors):
            raise ValueError(f"There are {len(hosts)} hosts, but {len(donors)} donors.")
        offspring = []
        for first in range(0, len(hosts), PARENTS):
            pair = [side[first : first + PARENTS] for side in (hosts, donors)]
            context = self._encodings.context("crossover")
            arguments = (context, *map(self._arrays, pair), self._key())
            static = (self._offspring_spec(children),)
            chosen = jax.device_get(self._run(passes.places_to_cross, static, *arguments))
            for host, donor, here, there, is_read in zip(*pair, *chosen, strict=False):
                places = zip(here, there, strict=True) if is_read else ()
                offspring.append(self._new(host, [_grafted(host, donor, *at) for at in places]))
        return offspring

    def _mutants(
        self, programs: Sequence[Program], parents: Population, children: int
    ) -> list[list[Program]]:
        encodings, static = self._encodings, (self._offspring_spec(children), SIZE_LIMIT)
        if len(self._island.columns) > COLUMNS:  # so that every column is shown in time
            salt = int(self._rng.integers(2**32))
            encodings.look([dataclasses.replace(self._island, salt=salt)])
        sizes, hint_data = encodings.sizes, encodings.hint_data
        features = self._run(passes.describe, (sizes, self._backend), parents, hint_data)
        # Children copy marks of the parent's slots, so that its words come back as they were given.
        slots = np.indices(features.parents.tokens.shape, np.int32)[-1]
        marks = Population._make((0 * slots + op.CONSTANT, np.float32(FIRST_MARK + slots)))
        arguments = (encodings.context("mutation"), features._replace(parents=marks), self._key())
        genes = self._run(writing.mutate, static, *arguments)
        tokens, constants = (a[0].tolist() for a in jax.device_get(self._run(unpack, (), genes)))
        return [
            [self._words(parent, *child) for child in zip(*siblings, strict=True) if child[0][0]]
            for parent, *siblings in zip(programs, tokens, constants, strict=False)
        ]

    def _words(self, parent: Program, tokens: list[int], values: list[float]) -> Program:
        def word(token: int, value: float) -> str | float:
            if token != op.CONSTANT:
                return self._names[token]
            return parent[int(value) - FIRST_MARK] if value >= FIRST_MARK else round(value, 3)

        return [word(*slot) for slot in zip(tokens, values, strict=True) if slot[0] != op.PAD]

    def _run(self, function: Any, static: tuple[Any, ...], *arguments: Any) -> Any:
        return self._encodings.compile_ahead(function, static, *arguments)(*arguments)

    def _offspring_spec(self, children: int) -> OffspringSpec:
        per_parent = check_whole("children", children, 1, MOST_CHILDREN)
        return OffspringSpec(self._encodings.sizes, per_parent, bool(self._settings.greedy))

    def _key(self) -> Any:
        return self._rng.integers(2**32, size=2, dtype=np.uint32), np.uint32(0)

    def _new(self, parent: Program, children: list[Program]) -> list[Program]:
        distinct = dict.fromkeys(tuple(child) for child in children if len(child) <= self._max_size)
        return [list(child) for child in distinct if child != tuple(parent)]

    def _arrays(self, programs: Sequence[Program]) -> Population:
        tokens = np.zeros((1, PARENTS, SIZE_LIMIT), np.int32)
        constants = np.zeros(tokens.shape, np.float32)
        for row, program in enumerate(programs):
            checked = self._checked(program)
            if len(checked) <= self.longest:
                tokens[0, row, : len(checked)] = checked
                values = [0 if isinstance(word, str) else word for word in program]
                constants[0, row, : len(checked)] = [min(max(v, -LARGEST), LARGEST) for v in values]
        return Population(tokens, constants)  # type: ignore[arg-type]

    def _checked(self, program: Program) -> list[int]:
        if isinstance(program, str | numbers.Real):
            raise TypeError(
                f"A program is a list in preorder, and programs come in a list; got {program!r}."
            )
        tokens, owed = [], 1
        for word in program:
            is_number = isinstance(word, numbers.Real) and math.isfinite(word)
            if not (is_number or (isinstance(word, str) and word in self._tokens)):
                raise ValueError(
                    f"{word!r} is no operator, column or finite number, in {list(program)}."
                )
            tokens.append(self._tokens[word] if isinstance(word, str) else op.CONSTANT)
            owed = owed + op.ARITY[tokens[-1]] - 1 if owed > 0 else -1
        if owed:
            raise ValueError(f"{list(program)} is not one whole tree in preorder.")
        return tokens


def _grafted(host: Program, donor: Program, place: int, source: int) -> Program:
    return [*host[:place], *donor[source : _end(donor, source)], *host[_end(host, place) :]]


def _end(program: Program, slot: int) -> int:
    """The slot just past the subtree that starts at `slot`."""
    owed = 1
    while owed:
        operator = op.BY_NAME.get(str(program[slot]))
        owed, slot = owed - 1 + (operator.arity if operator else 0), slot + 1
    return slot
