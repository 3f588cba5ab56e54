"""Writing to a run's folder, which may be in a bucket, so that a kill leaves no half file."""

import os

from etils import epath


def write_whole(path: epath.Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    partial.write_bytes(content)
    partial.replace(path)
