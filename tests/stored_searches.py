"""The searches behind the files in tests/samples/RELEASE.

`python tests/stored_searches.py FOLDER [NAME ...]` writes them with the installed release. It uses
the public interface alone, and its tables are exact in binary, so their hashes never differ.
"""

import dataclasses
import json
import sys
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import gesr_jax
from gesr_jax.editors import Guidance

ROWS = np.arange(600)
A, B, C = (1 + ROWS * step % 601 / 256 for step in (37, 101, 251))
NOISE = (ROWS * ROWS * 389 % 601 - 300) / 256
TABLE = {"a": A[:60], "b": B[:60], "c": C[:60]}
NOISY = (A * B * B + NOISE / 16)[:60]
SYMMETRIC = np.round(2**30 * (A * (B - C) / (1 + (B - C) * (B - C) * A * A))[:60]) / 2**30
GROUPS = ["left", "right"] * 30
UNITS = {"a": "kg", "b": "m/s", "c": "km/s", "y": "J"}


def softplus(x):
    return jnp.logaddexp(x, 0)


def quartic(prediction, y):
    return (prediction - y) ** 4


FUNCTIONS = {"softplus": softplus, "quartic": quartic}
CUSTOM = {"operators": ["+", "*", softplus], "loss": quartic, "backend": "jax"}
LARGE = {"backend": gesr_jax.Hardware(population=8192)}

# The table, the options, and the evaluations after which the search is caught.
SEARCHES = {
    "groups": (TABLE, NOISY * np.tile([1, 2], 30), {"groups": GROUPS}, 2000),
    "units": (TABLE, NOISY, {"units": gesr_jax.Units(UNITS, constants=["g"])}, 2000),
    "template": (TABLE, NOISY, {"template": "k * a * f(b, c)", "guesses": ["2*a*b"]}, 2000),
    "custom": (TABLE, NOISY, CUSTOM, 500),
    "huber": (TABLE, NOISY, {"loss": "huber", "constraints": {"increasing": ["a"]}}, 2000),
    "guided": (TABLE, NOISY, {"guidance": Guidance(mutation=1 / 48, crossover=0)}, 2000),
    "symmetries": (TABLE, SYMMETRIC, {}, 60_900),
    "enumeration": (TABLE, SYMMETRIC, {}, 62_500),
    "residual": (TABLE, (A * B + C * C * C / 2**26)[:60], {}, 1500),
    "shortening": (TABLE, (A * B * B + C * A + B / 4)[:60], {}, 7000),
    "refining": ({"a": A, "b": B}, A * B + NOISE, LARGE, 440_000),
}
if hasattr(Guidance, "insertion"):  # not in 0.3.0
    PACED = Guidance(mutation=1 / 48, crossover=0, insertion=0.25, adaptive=True)
    SEARCHES["paced"] = (TABLE, NOISY, {"guidance": PACED}, 8000)
if hasattr(gesr_jax, "Config"):  # nor this
    NAMES = ("guesses", "univariate parts", "small functions")
    SOURCES = (source for source in gesr_jax.Config().sources if source.name in NAMES)
    EARLY = tuple(dataclasses.replace(s, after=min(s.after, 9000)) for s in SOURCES)
    PART = np.round(2**12 * (A * C / (B * B * np.sqrt(B) + B + 0.5))[:60]) / 2**12
    SEARCHES["part"] = (TABLE, PART, {"config": gesr_jax.Config(sources=EARLY)}, 10_000)
SAVED_RESULTS = ("groups", "units", "template", "custom", "huber")


def search(name, checkpoint, evaluations, **more):
    X, y, options, _ = SEARCHES[name]
    options = {"guidance": "none", "progress": False} | options | more
    if "backend" not in options:
        options["backend"] = gesr_jax.Hardware(population=512)
    return gesr_jax.search(X, y, checkpoint=checkpoint, max_evaluations=evaluations, **options)


def answers(result, name):
    """What a user can read from a result, as plain data."""
    X, _, options, _ = SEARCHES[name]
    groups = options.get("groups")
    return [
        {
            "text": str(formula),
            "summary": formula.summary(),
            "latex": formula.latex("all"),
            "predictions": formula.predict(X, groups)[:4].tolist(),
            "lower": formula.prediction_interval(X, groups=groups)[0][:4].tolist(),
        }
        for formula in result.front
    ]


def main(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    expected = {}
    for name in names or SEARCHES:
        (path := folder / f"{name}.npz").unlink(missing_ok=True)
        result = search(name, path, SEARCHES[name][-1])
        if name in SAVED_RESULTS:
            result.save(folder / f"{name}.json")
            result.best.save(folder / "formula.json")
            expected[name] = answers(result, name)
    (folder / "answers.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), sys.argv[2:])
