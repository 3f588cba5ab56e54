"""The forms that the sciences use, from corpus.csv. A language model wrote them from memory."""

import csv
import functools
from importlib import resources

import numpy as np

from gesr_jax.language.parsing import parse_named
from gesr_jax.language.tree import Node

MOST_VARIABLES = 8


@functools.cache
def textbook_formulas() -> tuple[Node, ...]:
    """One for each law, so a common form stands often. Constants have arbitrary, unround values."""
    names, trees = [f"x{column}" for column in range(MOST_VARIABLES)], []
    values = np.random.default_rng(0).uniform(0.2, 0.7, 26)
    with resources.files(__package__).joinpath("corpus.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            tree, letters = parse_named(row["formula"], names, None)
            trees.append(tree.with_free_values(values[ord(c) - ord("a")] for c in letters))
    return tuple(trees)
