"""Runge-Kutta steps for many systems at once, in float64, on the kernels of the search.

A block is one system with one set of constants, on `ROWS` intervals. Every call has the same
shape, so one compilation serves all systems of a width. Axes: B blocks, S states, U controls,
L token slots, R intervals.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.engine.clock import Clock
from gesr_jax.forks import check_not_forked
from gesr_jax.kernels import cache, cpu, portable
from gesr_jax.kernels.extended import extend
from gesr_jax.kernels.translation import Untranslatable
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population

BLOCKS, ROWS, SLOTS = 32, 64, 48
POWERS = 6  # of the polynomial that a control follows within an interval
# Cash and Karp's method of order 5, and its difference from the embedded one of order 4.
_STAGES = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [3 / 10, -9 / 10, 6 / 5, 0, 0, 0],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0, 0],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096, 0],
    ]
)
_WEIGHTS = np.array([37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771])
_ERRORS = _WEIGHTS - [2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4]


class Blocks(NamedTuple):
    tokens: Any  # [B, S, L]
    numbers: Any  # [B, S, L]
    states: Any  # [B, S, R] at the start of each interval
    controls: Any  # [B, POWERS, U, R]: their Taylor coefficients there
    spans: Any  # [B, R]
    steps: Any  # [B]: the equal steps that each of its intervals takes


class Flow(NamedTuple):
    changes: np.ndarray  # [B, S, R] over each interval; NaN where the system is undefined
    errors: np.ndarray  # [B, S, R]: an estimate of their errors


class Integrator:
    """On the host, since every step of a fit waits for the one before."""

    def __init__(self, clock: Clock, custom: Sequence[op.CustomToken] = ()) -> None:
        check_not_forked()
        fastest = portable if cpu.why_missing() else cpu.KERNEL
        operators = tuple(token.operator for token in custom)
        try:
            self._backend = extend(fastest, operators, None, np.float64)
        except Untranslatable:
            self._backend = extend(portable, operators, None, np.float64)
        self._clock = clock

    def __call__(self, requests: Sequence[Blocks]) -> list[Flow]:
        slots = max(request.tokens.shape[-1] for request in requests)
        parts = zip(*(_widened(request, slots) for request in requests), strict=True)
        every = Blocks(*map(np.concatenate, parts))
        changes, errors = np.empty((2, *every.states.shape))
        order = np.argsort(every.steps, kind="stable")  # a call lasts as long as its longest block
        device = jax.local_devices(backend="cpu" if cpu.has_platform() else None)[0]
        with jax.enable_x64(True), jax.default_device(device):
            for first in range(0, len(order), BLOCKS):
                chosen = order[first : first + BLOCKS]
                batch = Blocks(*(part[np.resize(chosen, BLOCKS)] for part in every))
                outputs = np.asarray(self._compiled(batch)(batch))
                changes[chosen], errors[chosen] = outputs[:, : len(chosen)]
        ends = np.cumsum([len(request.steps) for request in requests])[:-1]
        return list(map(Flow, np.split(changes, ends), np.split(errors, ends)))

    def _compiled(self, batch: Blocks) -> Any:
        key = (self._backend, batch.tokens.shape, batch.controls.shape)

        def compile_now() -> list[Future[Any]]:
            _COMPILED[key] = cache.compiled_for_host(_flow, (self._backend,), batch)
            return []

        if key not in _COMPILED:
            self._clock.wait_for_compilation(compile_now)
        return _COMPILED[key]


_COMPILED: dict[Any, Any] = {}


def _widened(blocks: Blocks, slots: int) -> Blocks:
    if not (missing := slots - blocks.tokens.shape[-1]):
        return blocks
    tokens, numbers = (np.pad(part, ((0, 0), (0, 0), (0, missing))) for part in blocks[:2])
    return blocks._replace(tokens=tokens, numbers=numbers)


def _flow(backend: Any, blocks: Blocks) -> jax.Array:
    """[2, B, S, R]. Changes are summed apart from the states, which keeps their digits."""
    count, width, slots = blocks.tokens.shape
    programs = Population(blocks.tokens.reshape(-1, slots), blocks.numbers.reshape(-1, slots))
    dataset = np.repeat(np.arange(count), width)
    size = (blocks.spans / blocks.steps[:, None])[:, None]

    def rates(change: jax.Array, elapsed: jax.Array) -> jax.Array:
        controls = blocks.controls[:, -1]
        for power in reversed(range(POWERS - 1)):
            controls = controls * elapsed + blocks.controls[:, power]
        columns = jnp.concatenate([blocks.states + change, controls], axis=1)
        return jnp.reshape(backend.evaluate(programs, columns, dataset), change.shape)

    def combined(weights: Any, slopes: Sequence[jax.Array]) -> Any:
        return size * sum(weight * slope for weight, slope in zip(weights, slopes, strict=False))

    def step(index: jax.Array, before: jax.Array) -> jax.Array:
        slopes: list[jax.Array] = []
        for row in _STAGES:
            slopes.append(rates(before[0] + combined(row, slopes), size * (index + row.sum())))
        gains = jnp.stack([combined(_WEIGHTS, slopes), jnp.abs(combined(_ERRORS, slopes))])
        return jnp.where((index < blocks.steps)[None, :, None, None], before + gains, before)

    nothing = jnp.zeros((2, *blocks.states.shape))
    return jnp.asarray(jax.lax.fori_loop(0, blocks.steps.max(), step, nothing))
