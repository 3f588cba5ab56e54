"""Selection among given formulas, on a table or on one column."""

import dataclasses
import math

from gesr_jax.language.parsing import parse
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.selection.selector import ModelSelector


def problem_of(x, y):
    problem = check_problem(x.reshape(len(y), -1), y)
    knowledge = dataclasses.replace(problem.knowledge, prior="science")
    return dataclasses.replace(problem, knowledge=knowledge)


def choose(texts, x, y, **options):
    selector = ModelSelector(problem_of(x, y), check_options(max_evaluations=1, **options))
    return selector.choose(list(map(parse, texts)), lambda: math.inf)
