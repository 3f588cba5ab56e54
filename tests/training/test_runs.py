"""`gesr train` as a batch job runs it: in processes that are signalled, killed and resumed."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from etils import epath
from flax import traverse_util

from gesr_jax.cli import main
from gesr_jax.editors import load_editors
from gesr_jax.editors.symbols import of_operator
from gesr_jax.kernels import backends
from gesr_jax.language import operators as op
from gesr_jax.training.feed import dummy_parts
from gesr_jax.training.recipe import read_recipe
from gesr_jax.training.step import State, Trainer
from gesr_jax.training.storage import Storage

RECIPE = Path(__file__).with_name("tiny.toml")
STORED_RUN = Path(__file__).parents[1] / "samples" / "run-v1"  # RECIPE, stopped at step 15
STEPS = 22
# `python -m gesr_jax.cli` without the garbage collector, which takes a tenth of so short a run.
GESR = """
import atexit, gc, runpy
gc.disable()
atexit.register(gc.freeze)
runpy.run_module("gesr_jax.cli", run_name="__main__")
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Runs share their shards of examples."""
    return tmp_path_factory.mktemp("shared")


def start(shared, out, *flags):
    command = [sys.executable, "-c", GESR, "train", RECIPE, "--out", out, *flags]
    command += ["--cache", shared / "shards"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(process, status=0):
    text = process.communicate(timeout=400)[1]
    assert process.returncode == status, text
    return text


def reach(process, step):
    lines = []
    for line in process.stderr:
        if line.startswith(f"step {step}/"):
            return
        lines.append(line)
    pytest.fail("".join(lines))


def rows(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def losses(out):
    return [row["loss"] for row in rows(out) if "loss" in row]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_opens_whole(tmp_path, version):
    sample = STORED_RUN.with_name(f"run-v{version}")
    recipe, out = read_recipe(RECIPE), shutil.copytree(sample, tmp_path / "run")
    first = Trainer(recipe, backends.choose("auto"), "cpu").first_state(dummy_parts(recipe))
    with contextlib.closing(Storage(epath.Path(out), recipe)) as storage:
        weights, moments = storage.restored(first)
        storage.log({"step": 16})
    assert rows(out) == [*rows(sample)[:15], {"step": 16}]
    stored = load_editors(out).weights["mutation/bert/blocks/Dense_0/kernel"]
    np.testing.assert_array_equal(
        weights["params"]["mutation"]["bert"]["blocks"]["Dense_0"]["kernel"], stored
    )
    assert jax.tree.map(np.shape, (weights, moments)) == jax.tree.map(np.shape, tuple(first))
    adam = moments[1][0]
    assert adam.count == storage.saved_step == 15
    assert adam.nu["params"]["crossover"]["Dense_0"]["kernel"].any()


def test_a_stored_run_that_started_from_editors_keeps_their_steps(tmp_path):
    out = shutil.copytree(STORED_RUN.with_name("run-v2"), tmp_path / "run")
    # As format 2 spells them. The folder of `start` is gone, which a saved run must not mind.
    run = json.loads((out / "run.json").read_text())
    run["settings"]["start"], run["earlier"] = "gone", {"steps": 700, "has_crossover": True}
    (out / "run.json").write_text(json.dumps(run))
    recipe = dataclasses.replace(read_recipe(RECIPE), start="gone")
    weights = traverse_util.unflatten_dict(dict(load_editors(out).weights), sep="/")
    with contextlib.closing(Storage(epath.Path(out), recipe)) as storage:
        storage.write_editors(epath.Path(out), 0, State({"params": weights}, None))
    editors = load_editors(out)
    assert (editors.steps, editors.has_crossover) == (700, True)


def rewrite(path, old, new):
    path.write_text(path.read_text().replace(old, new))


# Orbax's threads go on raising for a moment after a damaged checkpoint. Keep this ahead of the long
# runs, or their warnings would reach the next file, which may treat warnings as errors.
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda out: rewrite(out / "run.json", 'rate": 0.01', 'rate": 0.5'), "learning_rate = 0.5"),
        (lambda out: rewrite(out / "run.json", '"version": 1', '"version": 9'), "Upgrade gesr-jax"),
        (lambda out: rewrite(out / "run.json", '"settings"', ""), "damaged"),
        (lambda out: shutil.rmtree(out / "checkpoints"), "holds editors.npz, but no run"),
        (
            lambda out: [(out / name).unlink() for name in ("run.json", "editors.npz")],
            "metrics.jsonl",
        ),
        (lambda out: shutil.rmtree(out / "checkpoints/15/state/d"), "15 cannot be read"),
    ],
)
def test_a_folder_that_cannot_be_resumed_is_refused_and_left_alone(
    tmp_path, capsys, change, message
):
    change(out := shutil.copytree(STORED_RUN, tmp_path / "run"))
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert main(["train", str(RECIPE), "--out", str(out)]) == 2
    assert message in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_a_run_that_saved_nothing_can_start_again_with_another_recipe(tmp_path):
    for seed in (1, 2):
        Storage(epath.Path(tmp_path), dataclasses.replace(read_recipe(RECIPE), seed=seed)).close()
        (tmp_path / "metrics.jsonl").write_text('{"step": 1, "lo')
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["seed"] == 2


@pytest.fixture(scope="module")
def whole(shared):
    """Frozen mid-way, its folder holds what a kill would leave, which is copied to "killed"."""
    process = start(shared, shared / "whole", "--profile")
    try:
        reach(process, 12)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        shutil.copytree(shared / "whole", shared / "killed")
    finally:
        process.send_signal(signal.SIGCONT)
    finish(process)
    return shared / "whole"


def test_a_run_learns_and_leaves_its_metrics_trace_checkpoints_and_editors(whole):
    logged = [row for row in rows(whole) if "loss" in row]
    assert [row["step"] for row in logged] == list(range(1, STEPS + 1))
    assert np.mean(losses(whole)[15:20]) < np.mean(losses(whole)[:5])
    assert all(row["examples_per_second"] > 0 <= row["input_wait_share"] < 1 for row in logged)
    first, second = (row["validation"] for row in rows(whole) if "validation" in row)
    assert {"mutation/relaxed", "mutation/tokens, other data", "crossover/searches"} < set(first)
    assert 0 < second["crossover/guided"]["host_loss"] < 5
    assert sorted(folder.name for folder in (whole / "checkpoints").iterdir()) == ["20", "22"]
    assert list(whole.glob("profile/**/*.xplane.pb"))
    assert load_editors(whole).steps == STEPS


def test_an_operator_that_training_never_drew_takes_after_the_others(whole):
    table = load_editors(whole).weights["mutation/writer/chooser/by_symbol/embedding"]
    seen = [
        of_operator(operator.token) for operator in (op.SIN, op.EXP, op.SQUARE, op.CUBE, op.SQRT)
    ]
    np.testing.assert_allclose(table[of_operator(op.ERF.token)], table[seen].mean(0), atol=1e-6)


def test_a_run_that_is_killed_resumes_to_the_same_weights(shared, whole):
    killed = shared / "killed"
    assert re.search(r"from step (10|15|20) of", finish(start(shared, killed)))
    assert losses(killed) == losses(whole)
    np.testing.assert_equal(dict(load_editors(killed).weights), dict(load_editors(whole).weights))


def test_four_devices_on_two_hosts_match_one_device_and_stop_together(shared, whole, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ("--cpu-devices", "2", "--coordinator", address, "--processes", "2", "--process-id")
    first, second = (start(shared, tmp_path, *flags, number) for number in "01")
    try:
        reach(first, 9)
        second.send_signal(signal.SIGTERM)
        for process in (first, second):
            finish(process, 128 + signal.SIGTERM)
    finally:
        first.kill(), second.kill()
    assert 9 <= len(losses(tmp_path)) < 20
    assert "on 1 cpu device(s)" in finish(start(shared, tmp_path))
    np.testing.assert_allclose(losses(tmp_path)[:20], losses(whole)[:20], rtol=1e-4)
