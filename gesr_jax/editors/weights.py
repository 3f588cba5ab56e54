"""Trained editors, and the one file that holds them."""

import dataclasses
import functools
import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.extension import with_all_operators

FILE_NAME = "editors.npz"
FORMAT, VERSION = "gesr-jax editors", 2
_HEADER = "header.json"


@dataclasses.dataclass(frozen=True, eq=False)
class Editors:
    """The data encoder and both editors. `load_editors` reads them from a folder.

    Attributes:
        architecture: Their sizes.
        steps: Of training.
        has_crossover: Whether any of those steps trained the crossover editor.
    """

    architecture: Architecture
    steps: int
    has_crossover: bool
    weights: Mapping[str, np.ndarray] = dataclasses.field(repr=False)  # by path, joined with "/"

    def to_bytes(self) -> bytes:
        header = {
            "format": FORMAT,
            "version": VERSION,
            "architecture": dataclasses.asdict(self.architecture),
            "steps": self.steps,
            "has_crossover": self.has_crossover,
        }
        arrays: dict[str, Any] = {_HEADER: np.array(json.dumps(header)), **self.weights}
        np.savez(buffer := io.BytesIO(), **arrays)
        return buffer.getvalue()


def load_editors(folder: str | os.PathLike[str] | Editors | None = None) -> Editors:
    """The editors that `gesr train` wrote to a folder or bucket; by default the package's own."""
    if isinstance(folder, Editors):
        return folder
    if folder is None:
        return _shipped()
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"editors must be the folder of a training run, got {folder!r}.")
    path = epath.Path(folder)
    path = path if path.suffix == ".npz" and not path.is_dir() else path / FILE_NAME
    if not path.exists():
        raise ValueError(
            f"editors: {path} does not exist. `gesr train RECIPE --out DIR` writes it."
        )
    try:
        weights = dict(np.load(io.BytesIO(path.read_bytes())))
        header = json.loads(weights.pop(_HEADER).item())
        if header["format"] == FORMAT and header["version"] in (1, VERSION):
            if not all(np.isfinite(array).all() for array in weights.values()):
                raise ValueError("Some weights are not finite.")
            if header["version"] == 1:
                weights = with_all_operators(weights)
            sizes = Architecture(**header["architecture"])
            return Editors(sizes, header["steps"], header["has_crossover"], weights)
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"editors: {path} is damaged, or holds no editors.") from error
    raise ValueError(
        f"editors: {path} is {header['format']!r}, version {header['version']}, but this release "
        f"reads {FORMAT!r} up to version {VERSION}. Upgrade gesr-jax."
    )


@functools.cache
def _shipped() -> Editors:
    return load_editors(Path(__file__).with_name("shipped"))
