"""Keeps compiled functions on disk, so that a new process need not trace, lower or compile them.

JAX's own cache is one setting for the whole process, and spares only the last of the three.
"""

import contextlib
import contextvars
import functools
import gzip
import os
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental import serialize_executable

from gesr_jax.files import write_whole
from gesr_jax.kernels import cache_keys

MOST_BYTES = 256 << 20
_SUFFIX = ".executable"


def load_or_compile(
    function: Callable[..., Any],
    identity: Any,
    arguments: Sequence[Any],
    devices: Sequence[jax.Device],
    compiler_options: dict[str, Any] | None = None,
    **jit_options: Any,
) -> tuple[Future[Any], Any]:
    """`function` for arrays shaped like `arguments`, and the shapes of its outputs.

    It is loaded in the background, or else traced at once, under JAX's present settings, and
    compiled in the background. `identity` must hold everything that `function` and the options
    were made from.
    """
    path = _path_for(identity, arguments, devices)
    if path and (entry := read_entry(path)):
        serialised, shapes = entry
        outputs = serialised[-1].unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)

        def load(path: Path = path) -> Any:
            try:
                return _load(serialised, devices)
            except Exception:  # the file is whole, but XLA refuses it; the next process replaces it
                with contextlib.suppress(OSError):
                    path.unlink()
                return jax.jit(function, **jit_options).lower(*arguments).compile(compiler_options)

        return _in_background(load), outputs
    path = path if path and os.access(path.parent, os.W_OK) else None
    if path and jax.config.values["jax_compilation_cache_dir"]:
        function = _under_a_new_name(function)
    lowered = jax.jit(function, **jit_options).lower(*arguments)

    def compile_and_keep() -> Any:
        executable = lowered.compile(compiler_options)
        if path:
            _write(path, executable)
        return executable

    return _in_background(compile_and_keep), lowered.out_info


def compiled_for_host(
    function: Callable[..., Any], static: tuple[Any, ...], *arguments: Any
) -> Callable[..., Any]:
    """`function(*static, *arguments)` on the CPU, for arrays of those shapes."""
    host = jax.local_devices(backend="cpu")[0]
    with jax.default_device(host):
        bound = functools.update_wrapper(functools.partial(function, *static), function)
        return load_or_compile(bound, (function, static), arguments, [host])[0].result()


def folder() -> Path | None:
    """None if the cache is switched off, cannot be made, or could be written by someone else."""
    setting = os.environ.get("GESR_CACHE", "")
    if setting.lower() in ("off", "0", "false", "no", "none"):
        return None
    try:
        root = Path(setting or platformdirs.user_cache_dir("gesr-jax", appauthor=False))
        (path := root.expanduser().absolute() / "compiled").mkdir(0o700, True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):  # the second is for an account without a home
        return None
    # Loading an entry runs its code.
    is_private = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return path if is_private else None


def entry_path(key: str | None) -> Path | None:
    return home / f"{key}{_SUFFIX}" if key and (home := folder()) else None


def read_entry(path: Path, default: Any = None) -> Any:
    try:
        value = pickle.loads(gzip.decompress(path.read_bytes()))  # checksummed
    except Exception:  # absent or damaged, in whatever way: it is made again, and replaced
        return default
    with contextlib.suppress(OSError):
        os.utime(path)
    return value


def write_entry(path: Path, value: Any) -> None:
    content = gzip.compress(pickle.dumps(value), 1)
    with contextlib.suppress(OSError):  # a search goes on without the cache, as on a full disk
        _make_room(path.parent, MOST_BYTES - len(content))
        write_whole(path, content)


def _in_background(task: Callable[[], Any]) -> Future[Any]:
    """Under the settings that the package makes, which a new thread would not have."""
    settings = dict(jax.config.values)

    def run() -> Any:
        with (
            jax.enable_x64(settings["jax_enable_x64"]),
            jax.numpy_dtype_promotion(settings["jax_numpy_dtype_promotion"]),
            jax.default_device(settings["jax_default_device"]),
        ):
            return task()

    worker = ThreadPoolExecutor(1, thread_name_prefix="gesr-compile")
    result = worker.submit(contextvars.copy_context().run, run)
    worker.shutdown(wait=False)
    return result


def _path_for(identity: Any, arguments: Any, devices: Sequence[jax.Device]) -> Path | None:
    # Hosts may wait for one another while they compile, so none may skip it.
    if jax.process_count() > 1 or not folder():
        return None
    return entry_path(cache_keys.key_of(identity, arguments, devices))


def _under_a_new_name(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps JAX's own cache from supplying it: what that has loaded serialises without its code."""

    def renamed(*arguments: Any) -> Any:
        return function(*arguments)

    renamed.__name__ = f"{function.__name__}.{os.urandom(6).hex()}"
    return renamed


def _load(serialised: Any, devices: Sequence[jax.Device]) -> Any:
    (code, in_tree, out_tree), client = serialised, devices[0].client
    if b"lapack_" in code:
        _link_lapack()
    return serialize_executable.deserialize_and_load(code, in_tree, out_tree, client, devices)


@functools.cache
def _link_lapack() -> None:
    """JAX does so when it first lowers a call to it. A loaded call would crash before that."""
    matrix = jax.ShapeDtypeStruct((2, 2), "float32")
    jax.jit(jax.lax.linalg.cholesky).trace(matrix).lower(lowering_platforms=("cpu",))


def _write(path: Path, executable: Any) -> None:
    if cache_keys.sources_have_changed():
        return
    with contextlib.suppress(Exception):  # not every device can serialise
        shapes = [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(executable.out_info)]
        write_entry(path, (serialize_executable.serialize(executable), shapes))


def _make_room(home: Path, most_bytes: int) -> None:
    """Removes the least recently used entries, among them any that a kill left unfinished."""
    entries = []
    for path in home.glob(f"*{_SUFFIX}*"):
        with contextlib.suppress(FileNotFoundError):  # another process was first
            entries.append(((status := path.stat()).st_mtime, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        if (most_bytes := most_bytes - size) < 0:
            path.unlink(missing_ok=True)
