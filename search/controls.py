"""A control for the editors, which tells what they have learned from how they are used."""

import dataclasses

from gesr_jax.editors import Editors


def untrained(editors: Editors) -> Editors:
    """With every weight 0, they choose evenly among the edits that they are allowed."""
    return dataclasses.replace(editors, weights={k: 0 * v for k, v in editors.weights.items()})
