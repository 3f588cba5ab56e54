"""Trains the editors by a recipe, on all devices, carrying on from the last checkpoint."""

import contextlib
import itertools
import signal
import sys
from typing import Any

import jax
import numpy as np

from gesr_jax.kernels import backends
from gesr_jax.training.feed import Feed, Layout, Pending, dummy_parts, share_of
from gesr_jax.training.losses import BatchPart
from gesr_jax.training.meter import Meter, rates, summed
from gesr_jax.training.recipe import GROUP, Recipe
from gesr_jax.training.shards import Shard
from gesr_jax.training.step import DEVICES, Trainer
from gesr_jax.training.storage import Storage, run_folder

PROFILED_STEPS = range(2, 5)  # counted from where this process starts


def train(recipe: Recipe, out: str, cache: str | None = None, profile: bool = False) -> int:
    """Returns 0 when the recipe is finished, or else the signal that stopped it."""
    folder = run_folder(out)
    layout = Layout(jax.local_device_count(), jax.process_index(), jax.process_count())
    if layout.processes > 1:
        # CPU hosts give up on connecting after 30 s, and their compiling may differ by more.
        connect = jax.pmap(lambda array: jax.lax.psum(array, DEVICES), DEVICES)
        jax.block_until_ready(connect(np.zeros(layout.local_devices, np.int32)))
    signals: list[int] = []
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGINT):
            handler = signal.signal(number, lambda caught, _: signals.append(caught))
            stack.callback(signal.signal, number, handler)
        storage = stack.enter_context(contextlib.closing(Storage(folder, recipe)))
        feed = stack.enter_context(contextlib.closing(Feed(recipe, folder, cache, layout)))
        return _Training(storage, feed, signals, profile).finish()


class _Training:
    def __init__(self, storage: Storage, feed: Feed, signals: list[int], profile: bool) -> None:
        self.recipe, self.storage, self.feed, self.signals = storage.recipe, storage, feed, signals
        self.step, self.meter = storage.saved_step, Meter()
        self.profiled = [self.step + offset for offset in PROFILED_STEPS if profile]
        self.trainer = Trainer(self.recipe, backends.choose("auto"), jax.default_backend())
        first = self.trainer.first_state(dummy_parts(self.recipe))
        self.state = self._placed(storage.restored(first))
        self.validate_step = jax.pmap(self.trainer.validate, DEVICES)
        self.train_steps: dict[Any, Any] = {}  # by the editors and the length of a stage

    def finish(self) -> int:
        weights = jax.tree.leaves(self.state.weights)
        size = sum(array.size for array in weights) // self.feed.layout.local_devices
        _say(
            f"{size:,} weights on {jax.device_count()} {jax.default_backend()} device(s), "
            f"from step {self.step} of {self.recipe.steps}."
        )
        for index in range(len(self.recipe.stages)):
            if self.step < self.recipe.first_step(index + 1) and (stop := self._stage(index)):
                _say(f"Stopped, and saved at step {self.step}. The same command carries on.")
                return stop
        # A run that was killed just after its last checkpoint has yet to write them.
        self.storage.write_editors(self.storage.folder, self.step, _one_copy(self.state))
        _say(f"Finished. Search with editors={str(self.storage.folder)!r}.")
        return 0

    def _stage(self, index: int) -> int:
        recipe, settings, end = self.recipe, self.recipe.run, self.recipe.first_step(index + 1)
        periods = (settings.log_every, settings.validate_every, settings.checkpoint_every)
        batches = self.feed.batches(index, self.step - recipe.first_step(index))
        held_out, stop, pending = self.feed.held_out(index), 0, []
        shape = (recipe.stages[index].editors, recipe.for_examples(index).model.length)
        train_step = self.train_steps[shape] = self.train_steps.get(shape) or self._compiled(index)
        batches = itertools.chain([next(batches)], batches)  # its sources compile, so is not timed
        with contextlib.ExitStack() as tracing:
            while self.step < end and not stop:
                if self.step in self.profiled[:1]:
                    folder = str(self.storage.folder / "profile")
                    tracing.enter_context(jax.profiler.trace(folder, create_perfetto_trace=True))
                with self.meter.timing("waiting"):
                    batch = next(batches)
                annotation = jax.profiler.StepTraceAnnotation("train", step_num=self.step)
                with self.meter.timing("training"), annotation:
                    self.state, report = train_step(self.state, batch, *self._scalars())
                    self.step += 1
                    is_last = self.step == end
                    logs, validates, saves = (is_last or self.step % n == 0 for n in periods)
                    # Reports are read a step late, so that the devices never wait for the host.
                    pending.append(report)
                    while len(pending) > (0 if logs or validates or saves or stop else 1):
                        stop = max(stop, self._note(pending.pop(0)))
                if self.step - 1 in self.profiled[-1:]:
                    jax.block_until_ready(self.state)
                    tracing.close()
                if logs or stop:
                    self._log()
                if validates and not stop:
                    self._validate(held_out)
                if saves or stop:
                    self.storage.save(self.step, _one_copy(self.state))
        return stop if self.step < recipe.steps else 0

    def _compiled(self, stage: int) -> Any:
        """Ahead of the first batch, which is being made meanwhile."""
        editors = self.recipe.stages[stage].editors
        parts = dummy_parts(self.recipe.for_examples(stage))
        slots = {editor: np.minimum(self._slots(editor), 0) for editor in editors}
        batch = {editor: share_of(parts[editor], slots[editor]) for editor in editors}

        def step(state: Any, batch: Any, number: Any, stop: Any) -> Any:
            state, report = self.trainer.train(state, batch, number)
            return state, (report, jax.lax.pmax(stop, DEVICES))  # so all hosts stop at one step

        mapped = jax.pmap(step, DEVICES, donate_argnums=0)
        # A step on a copy, since across hosts a `pmap` that is compiled ahead cannot be called.
        jax.block_until_ready(mapped(self._placed(_one_copy(self.state)), batch, *self._scalars()))
        return mapped

    def _scalars(self) -> Any:
        return self._copied((np.int32(self.step), np.int32(max(self.signals, default=0))))

    def _note(self, outcome: Any) -> int:
        report, stop = _one_copy(outcome)
        if not np.isfinite(report["loss"]):
            raise ValueError(
                f"The loss is {report['loss']} near step {self.step}. Try a lower "
                "optimiser.learning_rate, with another --out."
            )
        self.meter.reports.append(report)
        return int(stop)

    def _log(self) -> None:
        row = self.meter.read()
        self.storage.log({"step": self.step} | row)
        _say(
            f"step {self.step}/{self.recipe.steps}  loss {row['loss']:.4f}  "
            f"{row['examples_per_second']:,.0f} examples/s  "
            f"{row['input_wait_share']:.1%} waiting for input"
        )

    def _validate(self, held_out: dict[Shard, Pending]) -> None:
        found = {}
        for shard, wait in held_out.items():
            part, name = wait(), f"{shard.model}/{shard.source}"
            found[name] = self._scores(shard, part)
            if shard.source == "tokens":
                found[f"{name}, other data"] = self._scores(shard, _with_other_data(part))
        self.storage.log({"step": self.step, "validation": found})
        for name, scores in found.items():
            _say(f"  {name}: " + "  ".join(f"{key} {value:.3f}" for key, value in scores.items()))

    def _scores(self, shard: Shard, part: BatchPart) -> dict[str, float]:
        slots, size = self._slots(shard.model), getattr(self.recipe.batch, shard.model) // GROUP
        scores = []
        for first in range(0, shard.groups, size):
            local_slots = np.where((slots >= 0) & (slots + first < shard.groups), slots + first, -1)
            share = share_of(part, local_slots)
            scores.append(_one_copy(self.validate_step(self.state.weights, share)))
        return rates(summed(scores))

    def _slots(self, editor: str) -> np.ndarray:
        return self.feed.layout.slots(getattr(self.recipe.batch, editor) // GROUP)

    def _placed(self, state: Any) -> Any:
        """Laid out as a step leaves it, or the second step would compile again."""
        return _as_mapped(self._copied(state))

    def _copied(self, arrays: Any) -> Any:
        """A copy for each of this process's devices."""
        copies = self.feed.layout.local_devices
        return jax.tree.map(lambda array: np.stack([array] * copies), arrays)


_as_mapped = jax.pmap(lambda arrays: arrays, DEVICES)


def _with_other_data(part: BatchPart) -> BatchPart:
    """Groups of as many columns pass their tables round, so that the count gives nothing away."""
    widths = part.table_features.has_column.sum(axis=1)
    other = np.arange(len(widths))
    for width in np.unique(widths):
        other[widths == width] = np.roll(other[widths == width], 1)
    features = jax.tree.map(lambda array: array[other], part.table_features)
    return part._replace(table_features=features)


def _one_copy(arrays: Any) -> Any:
    return jax.tree.map(lambda array: np.array(np.asarray(array.addressable_data(0))[0]), arrays)


def _say(line: str) -> None:
    if jax.process_index() == 0:
        print(line, file=sys.stderr, flush=True)
