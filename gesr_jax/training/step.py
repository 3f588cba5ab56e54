"""One step of training, and one of validation, as each device runs it under `pmap`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from gesr_jax.editors.models import Network
from gesr_jax.kernels.contract import Backend
from gesr_jax.training import losses
from gesr_jax.training.examples import NOWHERE, Crossover
from gesr_jax.training.losses import BatchPart, Scores
from gesr_jax.training.recipe import Recipe

DEVICES = "devices"


class State(NamedTuple):
    weights: Any
    moments: Any  # the optimiser's


class Share(NamedTuple):
    """One device's groups for one editor."""

    part: BatchPart
    slots: Any  # [groups] int32: each one's place in the whole batch; -1 if it only pads


Batch = dict[str, Share]  # by editor


def _learning_rate(recipe: Recipe, step: Any) -> Any:
    """Linear warm-up, a constant rate, and linear decay to zero."""
    rising = (step + 1) / (recipe.optimiser.warmup_steps + 1)
    falling = (recipe.steps - step) / (recipe.optimiser.decay_steps + 1)
    return recipe.optimiser.learning_rate * jnp.minimum(jnp.minimum(rising, falling), 1)


class Trainer:
    """The result of a step does not depend on how its groups are shared out among devices."""

    def __init__(self, recipe: Recipe, backend: Backend, platform: str) -> None:
        self.recipe, self.backend = recipe, backend
        self.dtype = jnp.float32 if platform == "cpu" else jnp.bfloat16
        optimiser, schedule = recipe.optimiser, functools.partial(_learning_rate, recipe)
        self.optimiser = optax.chain(
            optax.clip_by_global_norm(optimiser.clip_norm),
            optax.adamw(schedule, b2=0.98, weight_decay=optimiser.weight_decay),
        )

    def first_state(self, parts: dict[str, BatchPart]) -> State:
        """Only the shapes of `parts` matter."""

        def touch_all(network: Network, parts: dict[str, BatchPart]) -> None:
            for part in parts.values():
                arguments = (part.table_features, part.examples, *losses.inputs(self.backend, part))
                losses.scores(network, *jax.tree.map(lambda array: array[0], arguments))

        network, rng = Network(self.recipe.model), np.random.default_rng(self.recipe.seed)
        initialise = functools.partial(network.init, method=touch_all)
        shapes = jax.eval_shape(initialise, jax.random.key(0), parts)
        weights = jax.tree.map_with_path(functools.partial(self._first_weight, rng), shapes)
        moments = jax.eval_shape(self.optimiser.init, weights)
        return State(weights, jax.tree.map(lambda spec: np.zeros(spec.shape, spec.dtype), moments))

    def _first_weight(self, rng: np.random.Generator, path: Any, like: Any) -> np.ndarray:
        """Drawn in NumPy, since compiling Flax's initialisers takes as long as a short run."""
        owner, name = (entry.key for entry in path[-2:])
        if name in ("bias", "scale"):
            return np.full(like.shape, name == "scale", np.float32)
        is_attention = owner in ("query", "key", "value", "out")
        inputs = self.recipe.model.width if is_attention else like.shape[-2]
        deviation = inputs**-0.5 if name == "kernel" else 0.35
        return rng.normal(0, deviation, like.shape).astype(np.float32)

    def train(self, state: State, batch: Batch, step: jax.Array) -> tuple[State, dict[str, Any]]:
        with jax.named_scope("hints"):
            read = {name: losses.inputs(self.backend, share.part) for name, share in batch.items()}

        def loss(weights: Any) -> tuple[Any, Scores]:
            found: Scores = {}
            for name, share in batch.items():
                with jax.named_scope(name):
                    found |= self._scores(weights, share, read[name], step)
            return sum(totals.loss for totals in found.values()) / self.recipe.batch.mutation, found

        outcome = jax.value_and_grad(loss, has_aux=True)(state.weights)
        asked = sum(jnp.sum(_is_asked(share), dtype=jnp.float32) for share in batch.values())
        ((total, found), gradient), asked = _summed_over_devices((outcome, asked))
        with jax.named_scope("update"):
            updates, moments = self.optimiser.update(gradient, state.moments, state.weights)
            weights = optax.apply_updates(state.weights, updates)
        return State(weights, moments), {"loss": total, "scores": found, "examples": asked}

    def validate(self, weights: Any, share: Share) -> Scores:
        read = losses.inputs(self.backend, share.part)
        return _summed_over_devices(self._scores(weights, share, read, None))

    def _scores(
        self, weights: Any, share: Share, read: tuple[Any, ...], step: jax.Array | None
    ) -> Scores:
        network = Network(self.recipe.model, self.dtype, training=step is not None)

        def of_group(slot: jax.Array, *arguments: Any) -> Scores:
            keys = (0 if step is None else step, jnp.maximum(slot, 0))
            key = functools.reduce(jax.random.fold_in, keys, jax.random.key(self.recipe.seed))
            found = network.apply(weights, *arguments, method=losses.scores, rngs={"dropout": key})
            return jax.tree.map(lambda array: array * (slot >= 0), found)

        arguments = (share.part.table_features, share.part.examples, *read)
        return jax.tree.map(jnp.sum, jax.vmap(of_group)(share.slots, *arguments))


def _summed_over_devices(arrays: Any) -> Any:
    """As one message, since on CPUs each array would otherwise make its own round trips."""
    flat, restore = ravel_pytree(arrays)
    return restore(jax.lax.psum(flat, DEVICES))


def _is_asked(share: Share) -> jax.Array:
    """[groups, G]: which examples do more than fill the batch up."""
    examples = share.part.examples
    if isinstance(examples, Crossover):
        asks = examples.places[..., 0] != NOWHERE
    else:
        asks = (examples.place != NOWHERE) | examples.answers.any(axis=-1)
    return asks & (share.slots[:, None] >= 0)
