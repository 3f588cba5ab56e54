"""Compiles the CUDA kernels with the compiler that the extra [cuda] installs."""

import atexit
import hashlib
import importlib.metadata
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import jax

from gesr_jax.kernels import store
from gesr_jax.kernels.native import installed

# As in kernels/CMakeLists.txt.
_FLAGS = ("-std=c++17", "-O2", "-shared", "-ftz=true", "-Xcompiler=-fPIC,-fvisibility=hidden")


def library_for(capabilities: Iterable[str]) -> str:
    """The path of a library for GPUs of these compute capabilities, or "" without the extra.

    Raises:
        OSError: If the compiler fails.
    """
    try:
        wheel = importlib.metadata.distribution("nvidia-cuda-nvcc")
    except importlib.metadata.PackageNotFoundError:
        return ""
    if not (sources := installed("src")):
        return ""
    toolkit = Path(str(wheel.locate_file("nvidia/cu13")))
    numbers = sorted({capability.replace(".", "") for capability in capabilities})
    flags = [*_FLAGS, *(f"-gencode=arch=compute_{n},code=sm_{n}" for n in numbers)]
    # Each process loads a copy, which no other can replace or remove under it.
    library = Path(tempfile.mkdtemp(prefix="gesr-"), "libgesr_cuda.so")
    atexit.register(shutil.rmtree, library.parent, ignore_errors=True)

    def compiled() -> bytes:
        print("gesr-jax is compiling its CUDA kernels, for a minute or two.", file=sys.stderr)
        command = [f"{toolkit}/bin/nvcc", *flags, f"-L{toolkit}/lib", f"{sources}/warp/cuda.cu"]
        command += ["-isystem", jax.ffi.include_dir(), "-o", str(library)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise OSError(f"nvcc, which needs g++, failed: {done.stderr.strip()[-500:]}")
        return library.read_bytes()

    texts = [path.read_bytes() for path in sorted(sources.rglob("*.*"))]
    versions = (wheel.version, importlib.metadata.version("jaxlib"), platform.libc_ver())
    key = hashlib.sha256(repr((texts, flags, versions, platform.machine())).encode()).hexdigest()
    library.write_bytes(store.remembered(key, compiled))
    return str(library)
