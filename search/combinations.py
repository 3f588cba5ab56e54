"""Prints the table of which options combine, by trying them. docs/knowledge.md holds a copy."""

import warnings

import jax.numpy as jnp
import numpy as np

from gesr_jax import Units
from gesr_jax.engine.checking import check_setup
from gesr_jax.language import operators as op
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import DEFAULT_OPERATORS, check_options

X = np.random.default_rng(0).uniform(1, 2, (120, 2))
Y = np.arange(120) % 2  # so that it suits the logistic loss too
ROW_OPTIONS = {"weights", "sigma", "x_sigma", "groups"}
PLAIN_OPTIONS = {"operators", "scaling", "polish", "noise"}


def softplus(x):
    return jnp.logaddexp(x, 0)


def quartic(prediction, y):
    return (prediction - y) ** 4


OPTIONS = {
    "`weights`": {"weights": X[:, 0]},
    "`sigma`": {"sigma": 0.1},
    "`x_sigma`": {"x_sigma": {"x0": 0.1}},
    '`noise="proportional"`': {"noise": "proportional"},
    "`groups`": {"groups": np.arange(120) // 60},
    "`units`": {"units": {"x0": "m", "x1": "m", "y": ""}},
    "`units` with `fitted_constants_have_units`": {
        "units": Units({"x0": "m", "x1": "m", "y": ""}, fitted_constants_have_units=True)
    },
    "`constraints`": {"constraints": {"max_depth": 9, "increasing": ["x0"]}},
    "`guesses`": {"guesses": ["x0 / x1"]},
    "`template`": {"template": "f(x0) / g(x1)"},
    "relative loss": {"loss": "relative"},
    "absolute or Huber loss": {"loss": "huber"},
    "logistic loss": {"loss": "logistic"},
    "custom loss": {"loss": quartic},
    "custom operators": {"operators": [*DEFAULT_OPERATORS, softplus]},
    "`scaling=False`": {"scaling": False},
    "`polish=False`": {"polish": False},
    '`strategy="paper"`': {"strategy": "paper"},
}


def skipped(**given: object) -> list[str] | None:
    """None if the options are refused."""
    rows = {name: given.pop(name) for name in given.keys() & ROW_OPTIONS}
    plain = {name: given.pop(name) for name in given.keys() & PLAIN_OPTIONS}
    y, options = Y + (given.get("loss") != "logistic"), check_options(**plain)
    try:
        with op.using(options.custom), warnings.catch_warnings(action="ignore"):
            return list(check_setup(check_problem(X, y, **rows), options, **given).skipped())
    except ValueError:
        return None


def table() -> str:
    lines = ["| With | Stages that are skipped | Refused beside it |", "|---|---|---|"]
    for name, option in OPTIONS.items():
        others = {n: other for n, other in OPTIONS.items() if other.keys() != option.keys()}
        refused = [n for n, other in others.items() if skipped(**option, **other) is None]
        lines.append(f"| {name} | {', '.join(skipped(**option))} | {', '.join(refused)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
