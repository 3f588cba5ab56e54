"""The learned editors: how they guide a search, and their use in other genetic programming."""

from typing import TYPE_CHECKING, Any

from gesr_jax.editors.guidance import Guidance
from gesr_jax.editors.weights import Editors, load_editors

if TYPE_CHECKING:
    from gesr_jax.editors.plugin import Editor

__all__ = ["Editor", "Editors", "Guidance", "load_editors"]


def __getattr__(name: str) -> Any:
    if name == "Editor":  # an unguided search should not wait for its imports
        from gesr_jax.editors.plugin import Editor

        return Editor
    raise AttributeError(f"module 'gesr_jax.editors' has no attribute {name!r}")
