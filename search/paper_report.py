"""The tables and the figure of the GESR paper's experiments, from the journal of `paper.py`."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

import experiments as e
import numpy as np
import sympy
from halves import half_of
from journal import Journal, Row
from matplotlib.figure import Figure
from run import select

from gesr_jax import metrics

COLOURS = {
    "gesr-jax": "#d1495b",
    "Operon": "#2f6db5",
    "PySR": "#2a9d8f",
    "GESR, published": "#8a8f98",
}


class Report:
    def __init__(self, journal: Path, data: Path) -> None:
        self._journal = Journal(journal)
        self._select = functools.cache(lambda spec: select(spec, 0, data))

    def rows(self, job: e.Job, *suites: str) -> list[Row]:
        """Each with its law; none unless all have been run."""
        problems = [problem for spec in suites or job.suites for problem in self._select(spec)]
        rows = [
            self._journal.find({"problem": problem.label} | job.settings) for problem in problems
        ]
        pairs = zip(rows, problems, strict=True)
        return [row | {"truth": problem.truth} for row, problem in pairs] if all(rows) else []

    def missed(self) -> list[str]:
        rows = self.rows(e.OURS, "feynman")
        return [row["problem"].partition("/")[2] for row in rows if not row["recovered"]]

    def show(self, figure: Path) -> None:
        headings = "Suite|Recovered|Tuning half|Held-out half|SRBench's test|Mean R²|Size|Time"
        srsd = [f"srsd:{part}" for part in e.PUBLISHED_DISTANCES]
        specs = [specs for name in e.WHOLE[:-1] for specs in (srsd if name == "srsd" else [name])]
        lines = [(f"`{spec.split(':')[-1]}`", self.rows(e.OURS, spec)) for spec in specs]
        lines.append(("`feynman:4`, 1% noise", self.rows(e.ONE_PERCENT)))
        lines.append(("`feynman` missed, at 100 s", self.rows(e.longer(self.missed()))))
        _table(headings, ([name, *_recovery(rows), *_fit(rows)] for name, rows in lines if rows))

        ours = self.rows(e.OURS)
        parts = {
            name: [row for row in ours if row["problem"].startswith(f"{name}/")]
            for name in e.PUBLISHED
        }
        cells = ([f"`{n}`", *_fit(rows), *map(str, e.PUBLISHED[n])] for n, rows in parts.items())
        _table("Suite|Mean R²|Size|Time|GESR: R²|Size|Seconds", cells)
        cells = (
            [
                f"`{name}`",
                f"{_mean(self.rows(e.OURS, f'srsd:{name}'), _distance):.3f}",
                str(published),
            ]
            for name, published in e.PUBLISHED_DISTANCES.items()
        )
        _table("Suite|Edit distance|GESR", cells)

        _table("Problems|Method|Recovered|Mean R²|Size|Time|Median R²", self._beside_peers())
        levels = "|".join(f"Noise {level:g}" for level in e.NOISE_LEVELS)
        noisy = ((name, self._under_noise(name)) for name in e.NOISE)
        _table(f"Method|{levels}", ([name, *map(_count_and_r2, runs)] for name, runs in noisy))
        by_width = self._by_width().items()
        cells = ([str(width), _count(rows), *_fit(rows)] for width, rows in by_width)
        _table("Variables|Recovered|Mean R²|Size|Time", cells)
        arms = ((name, self.rows(job)) for name, job in e.EDITORS.items())
        _table(
            "Editors|Recovered|Mean R²|Size|Time", ([n, _count(r), *_fit(r)] for n, r in arms if r)
        )
        self._draw(parts).savefig(figure, dpi=80)

    def _beside_peers(self) -> Iterable[list[str]]:
        for spec in (*e.SAMPLED, "blackbox", "blackbox:8"):
            for name in ("gesr-jax", *e.PEERS):
                if rows := self._best_of(name, spec):
                    name += ", with powers" * bool(rows[0]["options"])
                    median = np.median([row["r2"] for row in rows])
                    yield [f"`{spec}`", name, _count(rows), *_fit(rows), f"{median:.4f}"]

    def _best_of(self, name: str, spec: str) -> list[Row]:
        """A peer's better variant: by laws recovered, and then by the median R2."""

        runs = (self.rows(job, spec) for job in e.PEERS.get(name, [e.OURS]))
        return max(filter(None, runs), key=_merit, default=[])

    def _under_noise(self, name: str) -> list[list[Row]]:
        """The better variant at each level."""
        levels = zip(*e.NOISE[name], strict=True)
        return [
            max(filter(None, map(self.rows, level_jobs)), key=_merit, default=[])
            for level_jobs in levels
        ]

    def _by_width(self) -> dict[int, list[Row]]:
        """By the number of variables in the law. The last group has all with more."""
        laws = self.rows(e.OURS, "feynman", "classic", "sciences")
        return {
            width: [row for row in laws if min(len(row["truth"].free_symbols), 6) == width]
            for width in range(1, 7)
        }

    def _draw(self, parts: dict[str, list[Row]]) -> Figure:
        figure = Figure((16, 8), layout="constrained")
        (fit, size, peers), (noise, width, editors) = figure.subplots(2, 3)
        for ax, score, place in ((fit, "r2", 0), (size, "size", 1)):
            series = {"gesr-jax": [_mean(rows, score) for rows in parts.values()]}
            series["GESR, published"] = [published[place] for published in e.PUBLISHED.values()]
            for name, series_values in series.items():
                ax.plot(series_values, list(parts), "o", color=COLOURS[name], label=name)
        fit.set(title="Mean R²"), size.set(title="Mean size", xlim=0)
        for shift, name in enumerate(("gesr-jax", *e.PEERS)):
            shares = [_mean(self._best_of(name, spec), "recovered") for spec in e.SAMPLED]
            peers.bar(
                np.arange(len(shares)) + shift / 4, shares, 1 / 4, color=COLOURS[name], label=name
            )
        peers.set(
            title="Share recovered",
            xticks=np.arange(len(shares)) + 1 / 4,
            xticklabels=e.SAMPLED,
            ylim=(0, 1.3),
        )
        for name in e.NOISE:
            for score, line in (("r2", "o-"), ("recovered", "x--")):
                curve = [_mean(rows, score) for rows in self._under_noise(name)]
                label = f"{name}: {'R²' if score == 'r2' else score}"
                noise.plot(e.NOISE_LEVELS, curve, line, color=COLOURS[name], label=label)
        noise.set(title="Noise", xlabel="uniform noise, as a share of the span", ylim=(0, 1.35))
        widths, groups = zip(*self._by_width().items(), strict=True)
        for score, line, label in (("r2", "o-", "R²"), ("recovered", "x--", "recovered")):
            width.plot(
                widths,
                [_mean(group, score) for group in groups],
                line,
                color=COLOURS["gesr-jax"],
                label=label,
            )
        width.set(
            title="Input dimension", xlabel="variables in the law (6: or more)", ylim=(0, 1.05)
        )
        shares = [_mean(self.rows(job), "recovered") for job in e.EDITORS.values()]
        editors.barh(list(e.EDITORS), shares, color=COLOURS["gesr-jax"])
        editors.set(title="Share recovered in 40,000 evaluations")
        for ax, columns in ((fit, 1), (peers, 3), (noise, 2), (width, 1)):
            ax.legend(frameon=False, ncols=columns)
        for ax in (fit, size, editors):
            ax.invert_yaxis()
        noise.set_visible(any(self._under_noise("gesr-jax")))
        editors.set_visible(any(map(self.rows, e.EDITORS.values())))
        return figure


def _merit(rows: list[Row]) -> tuple[int, float]:
    return sum(bool(row["recovered"]) for row in rows), float(
        np.median([row["r2"] for row in rows])
    )


def _mean(rows: list[Row], score: str | Callable[[Row], float]) -> float:
    """NaN without rows. A crash has no size."""
    scores = [score(row) if callable(score) else row.get(score) for row in rows]
    return float(np.mean([value for value in scores if value is not None] or np.nan))


def _by_metric(metric: Callable[..., float], failed: float, row: Row) -> float:
    try:
        return metric(sympy.sympify(row["formula"]), row["truth"])
    except (KeyError, ValueError):  # a crash, or a function that the metrics cannot read
        return failed


_distance = functools.partial(_by_metric, metrics.normalised_edit_distance, 1)
_is_symbolic = functools.partial(_by_metric, metrics.symbolic_recovery, 0)


def _count(rows: list[Row]) -> str:
    is_judged = rows and rows[0]["recovered"] is not None
    return f"{sum(row['recovered'] for row in rows)} of {len(rows)}" if is_judged else ""


def _count_and_r2(rows: list[Row]) -> str:
    return f"{_count(rows)}; {_mean(rows, 'r2'):.4f}" if rows else ""


def _recovery(rows: list[Row]) -> list[str]:
    halves = ([row for row in rows if half_of(row["problem"]) == h] for h in ("tuning", "held-out"))
    return [_count(rows), *map(_count, halves), f"{_mean(rows, _is_symbolic):.0%}"]


def _fit(rows: list[Row]) -> list[str]:
    return [
        f"{_mean(rows, 'r2'):.4f}",
        f"{_mean(rows, 'size'):.1f}",
        f"{_mean(rows, 'seconds'):.1f} s",
    ]


def _table(headings: str, lines: Iterable[list[str]]) -> None:
    names = headings.split("|")
    print(f"| {' | '.join(names)} |\n" + "|---" * len(names) + "|")
    print(*(f"| {' | '.join(cells)} |" for cells in lines), sep="\n", end="\n\n")
