"""Redraws the README's picture, and reruns the worked examples for their pictures and output."""

import contextlib
import io
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gesr_jax

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"
# Each central body, by one of the bodies that orbit it.
CENTRES = {
    "Earth": "Sun",
    "Moon": "Earth",
    "Phobos": "Mars",
    "Io": "Jupiter",
    "Titan": "Saturn",
    "Miranda": "Uranus",
    "Triton": "Neptune",
}


def draw_orbits():
    orbits = pd.read_csv(HERE / "orbits.csv", index_col="body")
    best = gesr_jax.search(orbits[["a", "M"]], orbits["T"], max_evaluations=60_000).best
    figure, ax = plt.subplots(layout="constrained")
    for body, centre in CENTRES.items():
        mass = orbits.M[body]
        around = orbits[orbits.M.eq(mass)]
        a = np.geomspace(around.a.min() / 2, around.a.max() * 2)
        (line,) = ax.loglog(a, best.predict({"a": a, "M": np.full_like(a, mass)}), linewidth=1)
        ax.plot(around.a, around["T"], "o", color=line.get_color(), markersize=4, label=centre)
    ax.set(xlabel="semi-major axis a (m)", ylabel="period T (s)")
    ax.set_title("30 published orbits, and the formula found in them")
    ax.text(0.04, 0.85, f"$T = {best.latex()}$", transform=ax.transAxes, fontsize="x-large")
    ax.legend(title="central body, of mass M (kg)", ncols=2, frameon=False, loc="lower right")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "figures" / "orbits.png")


def rerun(page):
    """Runs its Python blocks, and puts what each prints into the text block that follows it."""
    scope = {}

    def with_output(block):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(block["code"], scope)
        shown = f"```text\n{output.getvalue()}```\n" if output.getvalue() else ""
        return f"```python\n{block['code']}```\n{shown}"

    blocks = r"(?s)```python\n(?P<code>.*?)```\n(?:\n?```text\n.*?```\n)?"
    with contextlib.chdir(page.parent):
        page.write_text(re.sub(blocks, with_output, page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    plt.switch_backend("agg")
    plt.rcParams["figure.figsize"] = (7, 3.6)
    draw_orbits()
    for page in sorted((DOCS / "examples").glob("*.md")):
        rerun(page)
