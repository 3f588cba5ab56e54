"""The contract on the JAX machine: on any device, and the oracle for the other backends."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from gesr_jax.kernels import contract, losses, machine
from gesr_jax.kernels.contract import Data, Effort, Fit, Objective, Rules, Score
from gesr_jax.kernels.machine import Memory, Programs
from gesr_jax.language import operators as op
from gesr_jax.language.constants import FreeConstants, free_constants
from gesr_jax.language.population import Population, lengths, well_formed

NAME = "jax"
FIRST_DAMPING, DAMPING_FACTOR = 1e-3, 10.0
EXACT = lax.Precision.HIGHEST  # accelerators round matrix products to fewer bits by default


class _Batch(NamedTuple):
    tokens: jax.Array  # [P, L]; nothing but padding where the program is not valid
    constants: jax.Array  # [P, L]
    sets: jax.Array  # [P]
    linear_scaling: jax.Array  # [P]
    rules: Rules | None

    def programs(self, columns: jax.Array, constants: jax.Array | None = None) -> Programs:
        current = self.constants if constants is None else constants
        return Programs(self.tokens, current, self.sets * columns.shape[1])

    def places(self, most: int) -> FreeConstants:
        return free_constants(self.tokens, most, self.rules and self.rules.ties)


class _Linearisation(NamedTuple):
    """The loss at a point and its Gauss-Newton model in the F free constants."""

    loss: jax.Array  # [P]
    scale: jax.Array  # [P]
    offset: jax.Array  # [P]
    gradient: jax.Array  # [P, F], half the true one
    curvature: jax.Array  # [P, F, F], less what a change of scale or offset would undo
    norm: jax.Array  # [P, F], the diagonal before that


def evaluate(population: Population, columns: jax.Array, dataset: ArrayLike = 0) -> jax.Array:
    def run(memory: Memory, batch: _Batch) -> tuple[Memory, jax.Array]:
        memory, values = machine.values(memory, batch.programs(columns))
        return memory, jnp.where(batch.tokens[:, :1] == op.PAD, jnp.nan, values)

    return _in_chunks(run, columns, False, _batch(population, columns, Objective(dataset=dataset)))


def evaluate_tangent(
    population: Population, columns: jax.Array, d_constants: jax.Array, d_columns: jax.Array
) -> jax.Array:
    """How the values [P, N] on the first data set change with the constants and columns."""

    def run(memory: Memory, batch: _Batch, d_constants: jax.Array) -> tuple[Memory, jax.Array]:
        memory, trace = machine.trace(memory, batch.programs(columns))
        is_number = (batch.tokens == op.CONSTANT) | (batch.tokens == op.FROZEN)
        d_variables = d_columns[0][jnp.maximum(batch.tokens - op.FIRST_VARIABLE, 0)]
        d_numbers = jnp.where(is_number, d_constants, 0)[..., None]
        d_leaves = jnp.where((batch.tokens >= op.FIRST_VARIABLE)[..., None], d_variables, d_numbers)
        return memory, jnp.sum(trace.derivatives() * d_leaves, axis=1)

    return _in_chunks(run, columns, True, _batch(population, columns, Objective()), d_constants)


def score(
    population: Population,
    points: jax.Array,
    data: Data,
    objective: Objective,
    rules: Rules | None = None,
    with_gradient: bool = True,
) -> Score:
    count, starts, free = points.shape

    def run(memory: Memory, batch: _Batch, point: jax.Array) -> tuple[Memory, Score]:
        places = batch.places(free)
        if with_gradient:
            memory, model = _model(memory, batch, places, point, data, objective)
            defined = jnp.isfinite(model.loss)[:, None]
            return memory, Score(model.loss, jnp.where(defined, 2 * model.gradient, 0))
        programs = batch.programs(data.columns, places.put(batch.constants, point))
        memory, values = machine.values(memory, programs)
        return memory, Score(_measure(batch, values, data, objective).loss, point[:, :0])

    batch = _batch(population, data.columns, objective, rules)
    batch = jax.tree.map(lambda leaf: jnp.repeat(leaf, starts, axis=0), batch)
    points = points.reshape(count * starts, free).astype(data.columns.dtype)
    loss, gradient = _in_chunks(run, data.columns, with_gradient, batch, points)
    return Score(loss.reshape(count, starts), gradient.reshape(count, starts, gradient.shape[-1]))


def fit(
    population: Population,
    data: Data,
    objective: Objective,
    effort: Effort,
    rules: Rules | None = None,
    max_free: int | None = None,
) -> Fit:
    capacity = contract.free_capacity(population, max_free)
    run = functools.partial(_levenberg_marquardt, data, objective, effort, capacity)
    to_beat = contract.losses_to_beat(effort, population, data.columns.dtype)
    batch = _batch(population, data.columns, objective, rules)
    return _in_chunks(run, data.columns, True, batch, to_beat)


def _batch(
    population: Population, columns: jax.Array, objective: Objective, rules: Rules | None = None
) -> _Batch:
    tokens = jnp.asarray(population.tokens, jnp.int32)
    constants = jnp.asarray(population.constants, columns.dtype)
    sets = contract.per_program(objective.dataset, population)
    valid = well_formed(tokens, columns.shape[1]) & (sets >= 0) & (sets < len(columns))
    tokens, sets = jnp.where(valid[:, None], tokens, op.PAD), jnp.where(valid, sets, 0)
    linear_scaling = contract.per_program(objective.linear_scaling, population)
    return _Batch(tokens, constants, sets, linear_scaling, rules)


def _in_chunks(
    run: Callable[..., Any], columns: jax.Array, for_derivatives: bool, batch: _Batch, *more: Any
) -> Any:
    """Bounds memory. Programs of like length share a chunk, so blank ones cost next to nothing."""
    (count, slots), size = batch.tokens.shape, machine.chunk_size(columns.shape[-1])
    memory = machine.make_memory(columns, min(count, size), slots, for_derivatives)
    if count <= size:
        return run(memory, batch, *more)[1]

    def run_chunk(memory: Memory, rows: jax.Array) -> Any:
        return run(memory, *jax.tree.map(lambda leaf: leaf[rows], (batch, *more)))

    order = jnp.argsort(lengths(batch.tokens))
    chunks = jnp.pad(order, (0, -count % size), mode="edge").reshape(-1, size)
    outputs = lax.scan(run_chunk, memory, chunks)[1]
    place = jnp.zeros_like(order).at[order].set(jnp.arange(count, dtype=order.dtype))
    return jax.tree.map(lambda leaf: leaf[place // size, place % size], outputs)


def _measure(batch: _Batch, values: jax.Array, data: Data, objective: Objective) -> losses.Outcome:
    def measure(values: jax.Array, y: jax.Array, weights: jax.Array, scaling: jax.Array) -> Any:
        return losses.measure(values, y, weights, objective._replace(linear_scaling=scaling))

    y, weights = (part[batch.sets].astype(values.dtype) for part in (data.target, data.weights))
    outcome = jax.vmap(measure)(values, y, weights, batch.linear_scaling)
    return outcome._replace(loss=jnp.where(batch.tokens[:, 0] == op.PAD, jnp.inf, outcome.loss))


def _model(
    memory: Memory,
    batch: _Batch,
    places: FreeConstants,
    point: jax.Array,
    data: Data,
    objective: Objective,
) -> tuple[Memory, _Linearisation]:
    constants = places.put(batch.constants, point)
    memory, trace = machine.trace(memory, batch.programs(data.columns, constants))
    outcome = _measure(batch, trace.values, data, objective)
    if batch.rules is None:
        jacobian = jnp.where(places.present[..., None], trace.derivatives(places.first), 0)
    else:
        uses = places.uses().astype(constants.dtype)
        jacobian = jnp.einsum("pfl,pln->pfn", uses, trace.derivatives(), precision=EXACT)
    jacobian = jacobian * (outcome.scale[:, None] * outcome.root)[:, None, :]
    rows = jnp.concatenate([jacobian, outcome.linear_scaling, outcome.residual[:, None]], axis=1)
    products = jnp.einsum("pfn,pgn->pfg", jacobian, rows, precision=EXACT)
    gram, on_scaling, gradient = products[..., :-3], products[..., -3:-1], products[..., -1]
    curvature = gram - jnp.einsum("pfk,pgk->pfg", on_scaling, on_scaling, precision=EXACT)
    norm = jnp.diagonal(gram, axis1=1, axis2=2)
    return memory, _Linearisation(*outcome[:3], gradient, curvature, norm)


def _damped_step(
    model: _Linearisation, held: jax.Array, damping: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The step [P, F], and the decrease in loss [P] that the model promises for it."""
    moves = ~held & (model.norm > 0) & jnp.isfinite(model.norm)
    unit = jnp.where(moves, lax.rsqrt(model.norm), 0)
    both = moves[:, :, None] & moves[:, None, :]
    matrix = jnp.where(both, model.curvature * unit[:, :, None] * unit[:, None, :], 0)
    matrix += damping[:, None, None] * jnp.eye(unit.shape[1], dtype=unit.dtype)[None]
    downhill = jnp.where(moves, -model.gradient * unit, 0)
    factor = jnp.linalg.cholesky(matrix)
    step = jax.scipy.linalg.cho_solve((factor, True), downhill[..., None])[..., 0]
    return step * unit, jnp.sum(step * (damping[:, None] * step + downhill), axis=1)


class _Descent(NamedTuple):
    memory: Memory
    trials: jax.Array
    active: jax.Array  # [P]
    damping: jax.Array  # [P]
    trial: jax.Array  # [P, F]
    point: jax.Array  # [P, F], the best so far
    model: _Linearisation  # at `point`


def _levenberg_marquardt(
    data: Data,
    objective: Objective,
    effort: Effort,
    capacity: int,
    memory: Memory,
    batch: _Batch,
    to_beat: jax.Array,
) -> tuple[Memory, Fit]:
    places = batch.places(capacity)
    dtype = data.columns.dtype
    rules = batch.rules or Rules.none(Population(batch.tokens, batch.constants))
    lower, upper = (places.take(bound.astype(dtype)) for bound in rules[1:])
    least_damping = 4 * float(jnp.finfo(dtype).eps)

    def try_point(state: _Descent) -> _Descent:
        # Programs that have finished are blanked, so that they cost the machine nothing.
        running = batch._replace(tokens=jnp.where(state.active[:, None], batch.tokens, op.PAD))
        memory, new = _model(state.memory, running, places, state.trial, data, objective)
        moved = new.loss < state.model.loss
        where_moved = functools.partial(jax.vmap(jnp.where), moved)
        point, model = jax.tree.map(where_moved, (state.trial, new), (state.point, state.model))
        eased = jnp.maximum(state.damping / DAMPING_FACTOR, least_damping)
        raised = jnp.maximum(state.damping * DAMPING_FACTOR, FIRST_DAMPING)
        damping = jnp.where(moved, eased, raised)
        held = point == jnp.where(model.gradient > 0, lower, upper)
        step, promised = _damped_step(model, held, damping)
        # Damping may hide a long, shallow valley, so look once without it before giving up.
        stalled = promised <= effort.tolerance * model.loss
        damping = jnp.where(stalled & moved, least_damping, damping)
        step, promised = _damped_step(model, held, damping)
        active = state.active & ~(promised <= effort.tolerance * model.loss)
        active &= jnp.isfinite(model.loss) & ~(model.loss - contract.OPTIMISM * promised > to_beat)
        trial = jnp.clip(point + step, lower, upper)
        return _Descent(memory, state.trials + 1, active, damping, trial, point, model)

    start = jnp.clip(places.take(batch.constants), lower, upper)
    ones, zeros = jnp.ones(len(start), dtype), jnp.zeros_like(start)
    curvature = zeros[:, None] * zeros[..., None]
    unknown = _Linearisation(ones * jnp.inf, ones, ones * 0, zeros, curvature, zeros)
    damping = ones * (FIRST_DAMPING * DAMPING_FACTOR)  # measuring the start counts as a move
    active = batch.tokens[:, 0] != op.PAD
    state = _Descent(memory, jnp.int32(0), active, damping, start, start, unknown)
    state = lax.while_loop(lambda s: (s.trials <= effort.steps) & s.active.any(), try_point, state)
    return state.memory, Fit(places.put(batch.constants, state.point), *state.model[:3])
