"""`gesr_jax.load`, which tells the kinds of saved file apart by their tags."""

import json
import os
from collections.abc import Mapping
from typing import Any

from gesr_jax.dynamics import storage as systems
from gesr_jax.dynamics.system import System
from gesr_jax.files import check_format, local_path
from gesr_jax.results import storage
from gesr_jax.results.formula import Formula
from gesr_jax.results.result import Result

_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


def load(path: str | os.PathLike[str], functions: Mapping[str, Any] | None = None) -> Any:
    """The `Result`, `Formula` or `System` that `save` wrote. Nothing in the file is run.

    `functions` gives, by name, any operators or loss of your own that the search used.

    Raises:
        ValueError: If the file is damaged, of another kind, or from a newer release.
    """
    try:
        document = json.loads(local_path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        message = f"{path} is damaged, or is not a {storage.RESULT}: it is no JSON."
        raise ValueError(message) from error
    tag = check_format(path, document, storage.VERSIONS | {systems.SYSTEM: systems.VERSION})
    try:
        if document.pop("checksum") != storage.checksum(document):
            raise ValueError("its contents do not match its checksum")
        if tag == systems.SYSTEM:
            return systems.read(document, functions or {}, System)
        return storage.read(document, functions or {}, Formula, Result)
    except storage.MissingFunctions as error:
        wanted = ", ".join(f"{name!r}: ..." for name in error.args)
        message = f"{path} uses functions of your own. Load it with functions={{{wanted}}}."
        raise ValueError(message) from None
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}.") from error
