"""Keeps the state of a search, so that it can be resumed or extended."""

import io
import json
import os
import zipfile
import zlib
from typing import Any

import numpy as np

from gesr_jax.evolution.guides import FOR_EVER
from gesr_jax.files import check_format, check_writable, local_path, write_local

FORMAT, VERSION = "gesr-jax checkpoint", 5
_HEADER, _ARRAY = "header.json", "$array"
_DAMAGE = (ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Checkpoint:
    """What `checkpoint=` takes: a file, or without a path a place in memory, which pickles."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if not (path is None or isinstance(path, str | os.PathLike)):
            raise TypeError(f"checkpoint must be the path of a file, got {path!r}.")
        self.path, self._content = None if path is None else local_path(path), b""

    def __str__(self) -> str:
        return "The checkpoint" if self.path is None else f"The checkpoint {self.path}"

    def read(self, identity: dict[str, Any]) -> dict[str, Any] | None:
        """None if there is none yet. `identity` holds what must not change between calls."""
        if self.path:
            check_writable(self.path)
        content = self.path.read_bytes() if self.path and self.path.exists() else self._content
        if not content:
            return None
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(content)) as file:
                arrays = dict(file)
            header = json.loads(
                arrays[_HEADER].tobytes(),
                object_hook=lambda entry: arrays[entry[_ARRAY]] if _ARRAY in entry else entry,
            )
        except (OSError, *_DAMAGE) as error:
            raise ValueError(f"{self} is damaged, or is not a {FORMAT}.") from error
        check_format(self, header, {FORMAT: VERSION})
        stored = header["identity"]
        if stored["data"] != identity["data"]:
            raise ValueError(
                f"{self} belongs to other data. Its rows, column names and weights must be the "
                f"same; for a new search, give another path."
            )
        for name, value in identity.items():
            if (before := stored.get(name)) != value:
                raise ValueError(f"{self} was made with {name}={before!r}, not {value!r}.")
        return _migrated(header["state"], header["version"])

    def write(self, identity: dict[str, Any], state: dict[str, Any]) -> None:
        """`state` is JSON, but for the NumPy arrays in it."""
        arrays: dict[str, Any] = {}

        def set_aside(array: np.ndarray) -> dict[str, str]:
            arrays[name := str(len(arrays))] = array
            return {_ARRAY: name}

        header = {"format": FORMAT, "version": VERSION, "identity": identity, "state": state}
        text = json.dumps(header, default=set_aside)
        arrays[_HEADER] = np.frombuffer(text.encode(), np.uint8)
        np.savez_compressed(buffer := io.BytesIO(), **arrays)
        if self.path:
            write_local(self.path, buffer.getvalue())
        else:
            self._content = buffer.getvalue()


def _migrated(state: dict[str, Any], version: int) -> dict[str, Any]:
    state = _with_sources(state) if version < 3 else state
    state = _with_paces(state) if version < 4 else state
    return _with_reduced_steps(state) if version < 5 else state


def _with_reduced_steps(state: dict[str, Any]) -> dict[str, Any]:
    """Up to version 4, these had no memories of their own. They start again."""
    return state | {"sources": state["sources"] | {"change": None, "reduced": None}}


def _with_paces(state: dict[str, Any]) -> dict[str, Any]:
    """Up to version 3 the editors were the only guide, and had one fixed period on all shards.

    Their turn was the generations since their last pass, or 0 if the next was due.
    """
    turn = state["evolution"].get("guide_turn")
    paces = None if turn is None else [{"editors": {"period": 1, "waited": turn or FOR_EVER}}]
    return state | {"evolution": state["evolution"] | {"paces": paces}}


def _with_sources(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 is version 2 without symmetry detection and enumeration.

    Version 2 kept those two together in the islands' state. Its records for restarts are not read.
    """
    both = state["evolution"].get("scout", {"steps": 0, "is_back": False, "surrogates": []})
    reduction = state["evolution"].get("planner", {}).get("frame")
    ended = ["symmetry detection"] * bool(reduction)
    if both["steps"] and both["is_back"]:
        ended = ["symmetry detection", "enumeration"]
    memories = {
        "symmetry detection": {"processes": [both["surrogates"], []]},
        "enumeration": {"steps": 0},
    }
    sources = {"memories": memories, "ended": dict.fromkeys(ended), "reduction": reduction}
    evolution = state["evolution"] | {"is_shortening": bool(state["evolution"].get("only_plan"))}
    return state | {"sources": sources, "evolution": evolution, "nearly_exact": None}
