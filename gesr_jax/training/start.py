"""The editors that a recipe's `start` names, made to fit its model."""

import dataclasses

from gesr_jax.editors.extension import with_length
from gesr_jax.editors.weights import Editors, load_editors
from gesr_jax.training.recipe import Recipe

SHIPPED = "shipped"
_MAY_DIFFER = ("length", "span", "rows", "dropout")  # only the first is in the shape of a weight


def starting_editors(recipe: Recipe) -> Editors:
    try:
        editors = load_editors(None if recipe.start == SHIPPED else recipe.start)
    except ValueError as error:
        raise ValueError(f"start: {str(error).removeprefix('editors: ')}") from error
    for key, size in dataclasses.asdict(editors.architecture).items():
        if key not in _MAY_DIFFER and getattr(recipe.model, key) != size:
            raise ValueError(
                f"model.{key} must be {size}, as in the editors of start = {recipe.start!r}, "
                f"got {getattr(recipe.model, key)}."
            )
    weights = with_length(editors.weights, recipe.model.length)
    return dataclasses.replace(editors, architecture=recipe.model, weights=weights)
