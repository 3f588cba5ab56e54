"""Writes files so that a kill leaves no half of one, and checks the tag and version of ours."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_URL = re.compile(r"[a-z][a-z0-9+]+:/")  # `Path` leaves one slash of the two


def write_whole(path: Any, content: bytes) -> None:
    """`path` is like a `pathlib.Path`, and may be in a bucket."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def local_path(path: str | os.PathLike[str]) -> Path:
    """With ~ expanded, and through a link, so that writing replaces the file and not the link."""
    expanded = Path(path).expanduser()
    if _URL.match(expanded.as_posix()):
        raise ValueError(f"{path} is a URL, which cannot be used here. Give a local path.")
    return expanded.resolve() if expanded.is_symlink() and expanded.is_file() else expanded


def write_local(path: str | os.PathLike[str], content: bytes) -> None:
    target = local_path(path)
    if target.exists() and not target.is_file():  # such as /dev/null, which must stay what it is
        target.write_bytes(content)
    else:
        write_whole(target, content)


def check_writable(path: Path) -> None:
    """Before the work whose outcome goes there."""
    path = local_path(path)
    if path.exists() and not (path.is_file() or path.is_dir()):
        return
    folder = next(parent for parent in (*path.absolute().parents, path) if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        cause = "it is a folder" if path.is_dir() else f"{folder} is no folder that may be written"
        raise ValueError(f"Cannot write {path}: {cause}.")


def check_format(path: object, header: Any, versions: Mapping[str, int]) -> str:
    """The file's tag, if it is among those of `versions`, which gives the newest of each."""
    tag = header.get("format") if isinstance(header, dict) else None
    if not isinstance(tag, str) or tag not in versions:
        raise ValueError(f"{path} is not a {' or a '.join(versions)}.")
    if not isinstance(version := header.get("version"), int) or version < 1:
        raise ValueError(f"{path} is damaged: its version is {version!r}.")
    if version > versions[tag]:
        raise ValueError(
            f"{path} is a {tag} of version {version}, newer than this release, which reads up to "
            f"version {versions[tag]}. Upgrade gesr-jax."
        )
    return tag
