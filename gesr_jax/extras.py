"""Imports what a plain install lacks, or says how to get it."""

import importlib
from typing import Any


def needed(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which gesr-jax's extra [{extra}] installs: "
            f"in a clone, pip install '.[{extra}]'."
        ) from error
