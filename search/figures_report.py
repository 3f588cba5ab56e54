"""The tables of docs/benchmarks.md and the README, from the rows that `figures.py` stored."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from experiments import PUBLISHED
from halves import half_of
from journal import Row
from odes import by_state
from scipy import stats

Rows = dict[str, list[Row]]  # by measurement; empty for one that is not complete
MISSING = "not measured"
HALVES = ("tuning", "held-out")
BLOCK = re.compile(r"(<!-- figures: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(headings: str, lines: Iterable[list[str]]) -> str:
    """A line with a label and no figure is left out."""
    names = headings.split("|")
    lines = [cells for cells in lines if set(cells[1:]) - {MISSING, ""}]
    text = [f"| {' | '.join(cells)} |" for cells in (names, ["---"] * len(names), *lines)]
    return "\n".join(text) if lines else "Not measured."


def _count(rows: list[Row], score: str = "recovered") -> str:
    """A search that crashed has no score, and counts as a miss."""
    return f"{sum(bool(row.get(score)) for row in rows)} of {len(rows)}" if rows else MISSING


def _mean(rows: list[Row], score: str, style: str, average=np.mean) -> str:
    values = [row[score] for row in rows if score in row]
    return format(average(values), style) if values else MISSING


def _where(rows: list[Row], **wanted: object) -> list[Row]:
    return [row for row in rows if wanted.items() <= row.items()]


def _half(rows: list[Row], half: str) -> list[Row]:
    return [row for row in rows if (row.get("half") or half_of(row["problem"])) == half]


def _with_halves(rows: list[Row], score: str = "recovered") -> list[str]:
    halves = (_half(rows, half) for half in HALVES)
    return [_count(rows, score), *(_count(part, score) if part else "" for part in halves)]


def _paired(differences: list[float]) -> tuple[float, float, float]:
    """The mean and its 95% interval, by a bootstrap over the problems."""
    low, high = stats.bootstrap(
        [differences], np.mean, method="percentile", rng=0
    ).confidence_interval
    return float(np.mean(differences)), low, high


def _formula(row: Row) -> str:
    return f"`{row['best']}`" if "best" in row else "The search raised an error."


def _by_prior(rows: Rows, name: str, score: str, label: str) -> list[list[str]]:
    return [
        [label, *_with_halves(rows[name], score)],
        ['The same, with `prior="uniform"`', *_with_halves(rows[f"{name}-uniform"], score)],
    ]


def experts(rows: Rows) -> str:
    lines = _by_prior(rows, "experts", "passes", "`best` passes")
    lines += _by_prior(rows, "experts", "wave", "It has a wave where none was published")
    lines += [["It has the same form in other units", *_with_halves(rows["experts"], "same_form")]]
    return _table("|Tables|Tuning half|Other half", lines)


def formulas(rows: Rows) -> str:
    def verdict(row: Row) -> str:
        return "yes" if row.get("passes") else f"no: {row.get('failed', 'error')}"

    lines = ([row["name"], verdict(row), _formula(row)] for row in rows["experts"])
    return _table("Table|Passes|`best`", lines)


def certified(rows: Rows) -> str:
    lines = ([r["name"], str(r.get("place") or "absent"), _formula(r)] for r in rows["certified"])
    return _table("Table|Place of the certified curve|`best`", lines)


def small(rows: Rows) -> str:
    lines = _by_prior(rows, "small", "chosen", "The law is `best`")
    lines += _by_prior(rows, "small", "listed", "It is among the first five candidates")
    return _table("|Laws|Tuning half|Held-out half", lines)


def probabilities(rows: Rows) -> str:
    laws, noise = rows["small"], rows["noise"]
    groups = {"30 noisy rows of a law": laws, "Pure noise": noise}
    groups["Both"] = laws + noise if laws and noise else []
    lines = (
        [label, _mean(part, "probability", ".0%"), _count(part, "chosen"), _share(part, "chosen")]
        for label, part in groups.items()
    )
    return _table("Tables|Mean probability of `best`|It is the law|Share", lines)


def _share(rows: list[Row], score: str = "recovered") -> str:
    return f"{np.mean([bool(row.get(score)) for row in rows]):.0%}" if rows else MISSING


def intervals(rows: Rows) -> str:
    def line(label: str, part: list[Row], score: str) -> list[str]:
        width = "" if score == "covered" else _mean(part, f"{score}_width", ".1f", np.median)
        return [label, _mean(part, score, ".0%"), _mean(part, score, ".0%", min), width]

    lines = [
        line("30 noisy rows: inside the range of the data", rows["small"], "inside"),
        line("30 noisy rows: beyond it", rows["small"], "outside"),
        line("The withheld rows of the measured tables", rows["experts"], "covered"),
    ]
    return _table("New rows|Within, mean over tables|On the worst table|Median width", lines)


def _size_and_time(rows: list[Row]) -> list[str]:
    return [_mean(rows, "size", ".1f"), _mean(rows, "seconds", ".1f")]


def laws(rows: Rows) -> str:
    suites = {"`feynman`": "feynman", "`feynman:4`, 1% noise": "feynman-noisy"}
    for suite in ("feynman", "classic", "sciences", "composites"):
        suites[f"`{suite}`, forms left out"] = f"{suite}-unseen"
    suites["The same, 0.1% noise"] = "composites-noisy"
    lines = (
        [label, *_with_halves(rows[name]), *_size_and_time(rows[name])]
        for label, name in suites.items()
    )
    return _table("Suite|Recovered|Tuning half|Held-out half|Mean size|Mean seconds", lines)


def hard(rows: Rows) -> str:
    lines = []
    for half in reversed(HALVES):
        both = rows[f"hard-{half}"], rows[f"hard-{half}-baseline"]
        seconds = (_mean(part, "seconds", ".1f") for part in both)
        lines.append([f"`hard:{half}`", *map(_count, both), *seconds])
    return _table("Laws|Recovered|By the baseline|Mean seconds|The baseline's", lines)


def paper(rows: Rows) -> str:
    ours = rows["classic-unseen"] + rows["feynman-unseen"]
    lines = (
        [f"`{suite}`", _mean(part, "r2", ".4f"), *_size_and_time(part), *map(str, published)]
        for suite, published in PUBLISHED.items()
        if (part := [row for row in ours if row["problem"].startswith(f"{suite}/")])
    )
    return _table("Suite|Mean R²|Size|Seconds|The paper's R²|Size|Seconds", lines)


def _gap_to_operon(rows: Rows) -> str:
    """In test R², paired by table, each with its mean over the seeds."""
    ours, theirs = rows["blackbox"], rows["blackbox-operon"]
    if not (ours and theirs):
        return MISSING

    def r2(part: list[Row], table: str) -> float:
        return np.mean([row["r2"] for row in _where(part, problem=table)])

    names = sorted({row["problem"] for row in ours})
    gap, low, high = _paired([r2(ours, name) - r2(theirs, name) for name in names])
    verdict = "gesr-jax is ahead" if low > 0 else "Operon is ahead" if high < 0 else "a tie"
    return f"{gap:+.3f} ({low:+.3f} to {high:+.3f}): {verdict}"


def operon(rows: Rows) -> str:
    def line(label: str, part: list[Row]) -> list[str]:
        seeds = (_where(part, seed=seed) for seed in sorted({row["seed"] for row in part}))
        medians = ", ".join(_mean(runs, "r2", ".3f", np.median) for runs in seeds)
        return [label, medians, _mean(part, "r2", ".3f"), *_size_and_time(part)]

    lines = [line("gesr-jax", rows["blackbox"]), line("Operon", rows["blackbox-operon"])]
    table = _table("|Median test R², by seed|Mean test R²|Mean size|Mean seconds", lines)
    return f"{table}\n\nOur mean R² less Operon's, with its 95% interval: {_gap_to_operon(rows)}."


def kernel(rows: Rows) -> str:
    measures = [("evaluation", "Evaluation, 1e9 nodes x rows a second", ".2f")]
    measures += [("fits", "Fits a second", ",.0f"), ("loss", "Typical loss after them", ".3f")]
    lines = (
        [label, f"{row['rows']:,}", f"{ours:{style}}", f"{theirs:{style}}", *ratios]
        for score, label, style in measures
        for row in rows["kernel"]
        for ours, theirs in [row[score]]
        for ratios in [[f"{np.divide(*release[score]):.2f}" for release in (row, row["baseline"])]]
    )
    return _table("|Rows|gesr-jax|pyoperon|Ratio|The baseline's ratio", lines)


def cores(rows: Rows) -> str:
    def line(label: str, form: str, above: str, below: str | None = None) -> list[str]:
        found = [row[above] / (row[below] if below else 1) for row in rows["cores"]]
        return [label, f"{np.median(found):{form}}", f"{min(found):{form}} to {max(found):{form}}"]

    figures = (
        ("Candidates a second on two cores", ",.0f", "two"),
        ("Over the rate on one core", ".2f", "two", "one"),
        ("The same, for equally many evaluations", ".2f", "same_work"),
        ("Over the baseline's rate on two cores", ".2f", "two", "baseline"),
        ("Serial share", ".0%", "serial"),
        ("Speed-up on 16 cores, by Amdahl's law", ".1f", "predicted"),
    )
    return _table("|Median|Range", (line(*figure) for figure in figures if rows["cores"]))


def start(rows: Rows) -> str:
    labels = {
        "first run": "The first run, with an empty cache",
        "second run": "A later run",
        "other release": "A later run of the baseline",
        "importing JAX": "Importing JAX alone",
        "editors add": "Added when the editors join, in a later run",
    }
    lines = (
        [label, *(f"{row[time]:.2f}" for time in ("printed", "wall", "cpu"))]
        for name, label in labels.items()
        for row in _where(rows["start"], name=name)
    )
    return _table("|Seconds to the answer|To Python's exit|CPU seconds", lines)


def custom(rows: Rows) -> str:
    lines = (
        [row["name"], f"{row['custom']:,.0f}", f"{row['custom'] / row['built_in']:.0%}"]
        for row in rows["custom"]
    )
    return _table("|Candidates a second|Share of the built-in rate", lines)


def _at_least(values: Iterable[float], bar: float) -> str:
    return _count([{"reached": value >= bar} for value in values], "reached")


def _right_terms(systems: list[Row]) -> str:
    return _at_least((is_right for row in systems for is_right in row["right"]), True)


def odes(rows: Rows) -> str:
    lines = (
        [
            f"`{suite}`",
            _right_terms(systems),
            _at_least((np.mean(by_state(row, "r2")) for row in systems), 0.999),
            _at_least((row["rollout"] for row in systems), 0.99),
            _at_least((r2 for row in systems for r2 in by_state(row, "r2_outside")), 0.99),
            _mean(systems, "seconds", ".0f"),
        ]
        for suite in ("odes", "odes-beyond")
        for systems in [rows[suite]]
    )
    headings = "Suite|Equations with the right terms|Systems with R² ≥ 0.999"
    headings += "|With rollout R² ≥ 0.99|Equations with R² ≥ 0.99 off the attractor|Mean seconds"
    return _table(headings, lines)


def editors(rows: Rows) -> str:
    unguided = {r["problem"]: r["recovered"] for r in _where(rows["editors"], guidance="none")}
    lines = []
    for name in dict.fromkeys(row["guidance"] for row in rows["editors"]):
        arm = _where(rows["editors"], guidance=name)
        gains = [100 * (row["recovered"] - unguided[row["problem"]]) for row in arm]
        gain = "" if name == "none" else "{:+.0f} ({:+.0f} to {:+.0f})".format(*_paired(gains))
        lines.append([f"`{name}`", _count(arm), gain, _mean(arm, "seconds", ".1f")])
    return _table("Guidance|Recovered|Points gained, with the 95% interval|Mean seconds", lines)


def _nist_fits(rows: Rows) -> dict[str, list[Row]]:
    given = [row for row in rows["nist"] if row["start"] != "none"]
    return {"NIST's two": given, "None": _where(rows["nist"], start="none")}


def nist(rows: Rows) -> str:
    lines = (
        [
            label,
            _at_least((row["constants"] for row in fits), 6),
            _at_least((row["errors"] for row in fits), 3),
            _mean(fits, "seconds", ".2f", np.median),
        ]
        for label, fits in _nist_fits(rows).items()
    )
    return _table("Start|Constants to 6 digits|Standard errors to 3|Median CPU seconds", lines)


def headline(rows: Rows) -> str:
    def with_prior(name: str, score: str) -> str:
        uniform = rows[f"{name}-uniform"]
        without = f"; {_count(uniform, score)} without the corpus" if uniform else ""
        return _count(rows[name], score) + without if rows[name] else MISSING

    def joined(*cells: str) -> str:
        return " and ".join(cells) if set(cells) != {MISSING} else MISSING

    peers = (rows["blackbox"], rows["blackbox-operon"])
    ratios = (f"{row['fits'][0] / row['fits'][1]:.0f} times" for row in rows["kernel"])
    guided = (_where(rows["editors"], guidance=name) for name in ("mutation", "none"))
    digits = ([row["constants"] for row in fits] for fits in _nist_fits(rows).values())
    figures = {
        "Small measured tables: about as accurate and short as the published formula, "
        "and extrapolating about as well": with_prior("experts", "passes"),
        "The same, on the half of those tables that was tuned on less": _count(
            _half(rows["experts"], "held-out"), "passes"
        ),
        "Larger measured tables: mean test R² less Operon's (95% interval)": _gap_to_operon(rows),
        "Mean size of those formulas, ours and Operon's": joined(
            *(_mean(part, "size", ".0f") for part in peers)
        ),
        "Held-out hard laws recovered (Livermore2, PHYBench)": _count(rows["hard-held-out"]),
        "Held-out laws of chemistry, biology and engineering recovered, without trying their "
        "forms from the corpus": _count(_half(rows["sciences-unseen"], "held-out")),
        "The law is chosen from 30 rows with 3% noise": with_prior("small", "chosen"),
        "Feynman laws recovered, without noise and with 1%": joined(
            _count(rows["feynman"]), _count(rows["feynman-noisy"])
        ),
        "Nguyen, Keijzer, Korns and the other classic suites": _count(rows["classic-unseen"]),
        "Equations of chaotic systems with the right terms, at 2% noise": _right_terms(
            rows["odes"]
        ),
        "Laws recovered in 40,000 evaluations, with guided mutation and without": joined(
            *map(_count, guided)
        ),
        "Constant fits a second against pyoperon, on 128 and 1,024 rows": " and ".join(ratios),
        "NIST's certified nonlinear fits to 6 digits, from its starts and from none": joined(
            *(_at_least(values, 6) for values in digits)
        ),
    }
    return _table("|", ([label, figure] for label, figure in figures.items()))


def conditions(rows: Rows, records: dict[str, Row]) -> str:
    ours = [record for record in records.values() if record["by"] == "us"]

    def values(field: str, among: Iterable[Row] = records.values()) -> str:
        return ", ".join(dict.fromkeys(str(record[field]) for record in among if record.get(field)))

    def errors(by: str) -> str:
        names = [name for name, record in records.items() if record["by"] == by]
        return str(sum("error" in row for name in names for row in rows[name])) if names else ""

    lines = [
        ["Commits, all with the same package", values("commit", ours)],
        [
            "Git trees of `gesr_jax/` and `kernels/src/`",
            ", ".join(ours[0]["package"] if ours else []),
        ],
        ["Processor", values("processor")],
        ["Cores", values("cores")],
        ["The kernel's instruction set", values("isa", rows["kernel"])],
        ["Python", values("python", ours)],
        ["JAX", values("jax", ours)],
        ["pyoperon", values("pyoperon")],
        ["The baseline's version of gesr-jax", values("baseline")],
        ["Our searches that raised an error, each counted as a miss", errors("us")],
        ["Operon's that did, each with an R² of 0", errors("operon")],
        ["The baseline's that did", errors("baseline")],
    ]
    return _table("|", lines)


TABLES = (
    *(experts, formulas, certified, small, probabilities, intervals, laws, hard, paper, operon),
    *(kernel, cores, start, custom, odes, editors, nist, headline),
)


def tables(complete: Rows, records: dict[str, Row]) -> dict[str, str]:
    rows = defaultdict(list, complete)
    texts = {table.__name__: table(rows) for table in TABLES}
    return texts | {"conditions": conditions(rows, records)}


def write(pages: Iterable[Path], texts: dict[str, str]) -> None:
    """Replaces what stands between `<!-- figures: NAME -->` and `<!-- end -->`."""
    for page in pages:
        text = BLOCK.sub(lambda m: f"{m[1]}\n{texts[m[2]]}\n\n{m[3]}", page.read_text("utf-8"))
        page.write_text(text, "utf-8")
