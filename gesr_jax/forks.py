"""Refuses to use JAX in a forked process, where it would wait for threads that were not copied."""

import os
import sys

_started_in: int | None = None  # the process in which JAX's devices were running at a fork


def check_not_forked() -> None:
    if _started_in not in (None, os.getpid()):
        raise RuntimeError(
            "This process was forked from one that had used JAX, which would hang here. Start the "
            "workers with multiprocessing.get_context('spawn') or joblib, or before any search."
        )


def _note_fork() -> None:
    global _started_in
    # JAX has no public way to ask this without starting the devices.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if _started_in is None and bridge and bridge.backends_are_initialized():
        _started_in = os.getpid()


if sys.platform != "win32":
    os.register_at_fork(before=_note_fork)
