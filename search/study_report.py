"""The figures and the table of the optimiser study."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from journal import Row
from matplotlib.figure import Figure

DISTANCES = [0, 1, 2, 4, 6, 10, 20, np.inf]
MSE_LIMIT, R2_LIMIT = 1e-6, 0.99  # the paper's two meanings of success


def report(rows: list[Row], folder: Path) -> str:
    """Draws the figures into `folder`, and returns the table in Markdown."""
    runs = pd.DataFrame(rows)
    runs["log_mse"] = np.log10(runs.mse.clip(1e-12, 1e6))
    _heat_maps(runs, runs.mse <= MSE_LIMIT, "MSE ≤ 1e-6").savefig(folder / "success-mse.png")
    _heat_maps(runs, runs.r2 >= R2_LIMIT, "R² ≥ 0.99").savefig(folder / "success-r2.png")
    _correlations(runs).savefig(folder / "size-correlations.png")
    return _table(runs)


def _heat_maps(runs: pd.DataFrame, success: Any, meaning: str) -> Figure:
    """For each problem and operator set, the share of seeds that succeed within each distance."""
    figure = Figure((13, 11), dpi=80, layout="constrained")
    axes = figure.subplots(4, 5, sharex=True, sharey=True).flat
    within = pd.DataFrame({limit: success & (runs.distance <= limit) for limit in DISTANCES})
    panels = runs.groupby(["operators", "problem"], sort=False).groups
    for ax, (operators, problem) in zip(
        axes, sorted(panels, key=lambda p: p[0] != "standard"), strict=False
    ):
        panel = panels[operators, problem]
        shares = within.loc[panel].groupby(runs.variant[panel], sort=False).mean()
        image = ax.imshow(shares, vmin=0, vmax=1, cmap="Blues", aspect="auto")
        ax.set_title(f"{problem}, {operators}")
        ax.set_xticks(range(len(DISTANCES)), [*map(str, DISTANCES[:-1]), "∞"])
        ax.set_yticks(range(len(shares)), shares.index)
    figure.supxlabel("Tree edit distance from the true formula, at most")
    figure.colorbar(image, ax=figure.axes, shrink=0.4, label=f"Share of seeds with {meaning}")
    return figure


def _correlations(runs: pd.DataFrame) -> Figure:
    figure = Figure((10, 4), dpi=90, layout="constrained")
    ax = figure.subplots()
    by_variant = runs.groupby("variant", sort=False)[["size", "distance", "log_mse"]]
    with_size = by_variant.corr().xs("size", level=1)[["distance", "log_mse"]]
    with_size.columns = ["tree edit distance", "log MSE"]
    with_size.plot.bar(ax=ax, rot=30, xlabel="", ylim=(-1, 1), ylabel="Pearson's r with size")
    ax.set_xticklabels(with_size.index, ha="right", rotation_mode="anchor")
    ax.legend(loc="lower left")
    ax.axhline(0, color="black", linewidth=0.8)
    return figure


def _table(runs: pd.DataFrame) -> str:
    lines = [
        "| Optimiser | MSE ≤ 1e-6 | and distance 0 | R² ≥ 0.99 | Distance | Size | Speed |",
        "|---|---|---|---|---|---|---|",
    ]
    for variant, trials in runs.groupby("variant", sort=False):
        precise = trials.mse <= MSE_LIMIT
        lines.append(
            f"| {variant} | {precise.mean():.0%} | {(precise & (trials.distance == 0)).mean():.0%} "
            f"| {(trials.r2 >= R2_LIMIT).mean():.0%} | {trials.distance.mean():.1f} "
            f"| {trials['size'].mean():.1f} "
            f"| {(trials.evaluations / trials.cpu_seconds).median():,.0f} |"
        )
    return "\n".join(lines)
