"""The tables of docs/benchmarks.md and the README, from the rows that `figures.py` stored."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from experiments import PUBLISHED
from halves import half_of
from journal import Row
from odes import by_state
from scipy import stats

Rows = Mapping[str, list[Row]]  # by measurement
MISSING = "not measured"
HALVES = ("tuning", "held-out")
HARD_ARMS = {
    "": "The default",
    "-insertion": "Without the learned editors",
    "-unguided": '`guidance="none"`',
    "-baseline": "The baseline",
}


def tabulate(headings: str, lines: Iterable[list[str]]) -> str:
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
    return tabulate("|Tables|Tuning half|Other half", lines)


def formulas(rows: Rows) -> str:
    def verdict(row: Row) -> str:
        return "yes" if row.get("passes") else f"no: {row.get('failed', 'error')}"

    lines = ([row["name"], verdict(row), _formula(row)] for row in rows["experts"])
    return tabulate("Table|Passes|`best`", lines)


def certified(rows: Rows) -> str:
    lines = ([r["name"], str(r.get("place") or "absent"), _formula(r)] for r in rows["certified"])
    return tabulate("Table|Place of the certified curve|`best`", lines)


def small(rows: Rows) -> str:
    lines = _by_prior(rows, "small", "chosen", "The law is `best`")
    lines += _by_prior(rows, "small", "listed", "It is among the first five candidates")
    return tabulate("|Laws|Tuning half|Held-out half", lines)


def probabilities(rows: Rows) -> str:
    laws, noise = rows["small"], rows["noise"]
    groups = {"30 noisy rows of a law": laws, "Pure noise": noise, "Both": laws + noise}
    lines = (
        [label, _mean(part, "probability", ".0%"), _count(part, "chosen"), _share(part, "chosen")]
        for label, part in groups.items()
    )
    return tabulate("Tables|Mean probability of `best`|It is the law|Share", lines)


def _share(rows: list[Row], score: str = "recovered", style: str = ".0%") -> str:
    return format(np.mean([bool(row.get(score)) for row in rows]), style) if rows else MISSING


def intervals(rows: Rows) -> str:
    def line(label: str, part: list[Row], score: str) -> list[str]:
        width = "" if score == "covered" else _mean(part, f"{score}_width", ".1f", np.median)
        return [label, _mean(part, score, ".0%"), _mean(part, score, ".0%", min), width]

    lines = [
        line("30 noisy rows: inside the range of the data", rows["small"], "inside"),
        line("30 noisy rows: beyond it", rows["small"], "outside"),
        line("The withheld rows of the measured tables", rows["experts"], "covered"),
    ]
    return tabulate("New rows|Within, mean over tables|On the worst table|Median width", lines)


def _size_and_time(rows: list[Row]) -> list[str]:
    return [_mean(rows, "size", ".1f"), _mean(rows, "seconds", ".1f")]


def laws(rows: Rows) -> str:
    suites = {"`feynman`": "feynman", "`feynman:4`, 1% noise": "feynman-noisy"}
    for suite in ("feynman", "classic", "sciences"):
        suites[f"`{suite}`, forms left out"] = f"{suite}-unseen"
    lines = (
        [label, *_with_halves(rows[name]), *_size_and_time(rows[name])]
        for label, name in suites.items()
    )
    return tabulate("Suite|Recovered|Tuning half|Held-out half|Mean size|Mean seconds", lines)


def composites(rows: Rows) -> str:
    exact, noisy, new = rows["composites"], rows["composites-noisy"], rows["compound"]
    runs = (
        ("`composites`, three seeds", exact, ""),
        ("The same, 0.1% noise", noisy, _gain(noisy, exact, "+.1f")[0]),
        ("`compound`, held out, 0.1% noise", new, ""),
    )
    lines = ([label, _count(part), gain, *_size_and_time(part)] for label, part, gain in runs)
    gain_heading = "Points over exact data, with the 95% interval"
    return tabulate(f"Suite|Recovered|{gain_heading}|Mean size|Mean seconds", lines)


def ratios(rows: Rows) -> str:
    return _with_and_without("ratios", rows)


def waves(rows: Rows) -> str:
    return _with_and_without("waves", rows)


def _with_and_without(suite: str, rows: Rows) -> str:
    arms = {"": "The default", "-without": "Without that source", "-baseline": "The baseline"}
    runs = ((label, rows[suite + arm]) for arm, label in arms.items())
    lines = ([label, _count(part), *_size_and_time(part)] for label, part in runs)
    return tabulate("Search|Recovered|Mean size|Mean seconds", lines)


def _gain(arm: list[Row], control: list[Row], style: str) -> tuple[str, int]:
    """In points, on the seeds that both have, and how many those are. A law's stay together."""
    found = {(row["problem"], row["seed"]): bool(row["recovered"]) for row in control}
    gains, seeds = defaultdict(list), set()
    for row in arm:
        if (pair := (row["problem"], row["seed"])) in found:
            gains[row["problem"]].append(100 * (bool(row["recovered"]) - found[pair]))
            seeds.add(row["seed"])
    if not gains:
        return MISSING, 0
    gain, low, high = _paired([np.mean(by_seed) for by_seed in gains.values()])
    return f"{gain:{style}} ({low:{style}} to {high:{style}})", len(seeds)


def hard(rows: Rows) -> str:
    def all_seeds(arm: str) -> list[Row]:
        names = (f"hard-{seed}{arm}" for seed in range(3))
        needed = (name for name in names if name in rows or name == "hard-0")
        return [row for name in needed for row in rows[name]]

    arms, lines = {arm: all_seeds(arm) for arm in HARD_ARMS}, []
    for half in (*reversed(HALVES), None):
        parts = {arm: _half(runs, half) if half else runs for arm, runs in arms.items()}
        title = f"`hard:{half}`" if half else "Both halves"
        for arm, part in parts.items():
            gain, paired = _gain(parts[""], part, "+.1f") if arm and part else ("", 0)
            seeds = len({row["seed"] for row in part})
            figures = [str(seeds), _share(part, style=".1%"), _mean(part, "seconds", ".1f")]
            figures = figures if part else ["", MISSING, ""]
            lines.append([title, HARD_ARMS[arm], *figures, gain, str(paired or "")])
    headings = "Laws|Search|Seeds|Recovered|Mean seconds"
    return tabulate(f"{headings}|The default's gain, with the 95% interval|Paired seeds", lines)


def longer(rows: Rows) -> str:
    misses, runs = _where(rows["hard-0"], recovered=False), rows["hard-long"]
    line = [str(len(misses)), *_with_halves(runs), _mean(runs, "seconds", ".0f")]
    return tabulate("Missed in 10 s|Found in 100 s|Tuning half|Held-out half|Mean seconds", [line])


def paper(rows: Rows) -> str:
    ours = rows["classic-unseen"] + rows["feynman-unseen"]
    lines = (
        [f"`{suite}`", _mean(part, "r2", ".4f"), *_size_and_time(part), *map(str, published)]
        for suite, published in PUBLISHED.items()
        if (part := [row for row in ours if row["problem"].startswith(f"{suite}/")])
    )
    return tabulate("Suite|Mean R²|Size|Seconds|The paper's R²|Size|Seconds", lines)


def _gap_to_operon(rows: Rows) -> str:
    """In test R², paired by table, each with its mean over the seeds."""
    ours, theirs = rows["blackbox"], rows["blackbox-operon"]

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
    table = tabulate("|Median test R², by seed|Mean test R²|Mean size|Mean seconds", lines)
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
    return tabulate("|Rows|gesr-jax|pyoperon|Ratio|The baseline's ratio", lines)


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
    return tabulate("|Median|Range", (line(*figure) for figure in figures))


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
    return tabulate("|Seconds to the answer|To Python's exit|CPU seconds", lines)


def custom(rows: Rows) -> str:
    lines = (
        [row["name"], f"{row['custom']:,.0f}", f"{row['custom'] / row['built_in']:.0%}"]
        for row in rows["custom"]
    )
    return tabulate("|Candidates a second|Share of the built-in rate", lines)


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
    return tabulate(headings, lines)


def editors(rows: Rows) -> str:
    lines, above = [], []
    for name in dict.fromkeys(row["guidance"] for row in rows["editors"]):
        arm = _where(rows["editors"], guidance=name)
        gain = _gain(arm, above, "+.1f")[0] if above else ""
        lines.append([f"`{name}`", _count(arm), gain, _mean(arm, "seconds", ".1f")])
        above = arm
    gain_heading = "Points over the row above, with the 95% interval"
    return tabulate(f"Guidance|Recovered|{gain_heading}|Mean seconds", lines)


def evaluations(rows: Rows) -> str:
    runs = rows["evaluations"]
    lines = (
        [f"`{name}`", f"{limit:,}", *_with_halves(_where(runs, guidance=name, limit=limit))]
        for name, limit in dict.fromkeys((row["guidance"], row["limit"]) for row in runs)
    )
    return tabulate("Guidance|Evaluations|Recovered|Tuning half|Held-out half", lines)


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
    return tabulate("Start|Constants to 6 digits|Standard errors to 3|Median CPU seconds", lines)


def headline(rows: Rows) -> dict[str, Callable[[], str]]:
    """What works out each of the README's figures, by its label."""

    def with_prior(name: str, score: str) -> str:
        uniform = _count(rows[f"{name}-uniform"], score)
        return f"{_count(rows[name], score)}; {uniform} without the corpus"

    def held_out(name: str, score: str = "recovered") -> str:
        return _count(_half(rows[name], "held-out"), score)

    joined = " and ".join
    return {
        "Small measured tables: about as accurate and short as the published formula, "
        "and extrapolating about as well": lambda: with_prior("experts", "passes"),
        "The same, on the half of those tables that was tuned on less": lambda: held_out(
            "experts", "passes"
        ),
        "Larger measured tables: mean test R² less Operon's (95% interval)": lambda: _gap_to_operon(
            rows
        ),
        "Mean size of those formulas, ours and Operon's": lambda: joined(
            _mean(rows[name], "size", ".0f") for name in ("blackbox", "blackbox-operon")
        ),
        "Held-out hard laws recovered (Livermore2, PHYBench)": lambda: held_out("hard-0"),
        "Held-out laws of chemistry, biology and engineering recovered, without trying their "
        "forms from the corpus": lambda: held_out("sciences-unseen"),
        "The law is chosen from 30 rows with 3% noise": lambda: with_prior("small", "chosen"),
        "Feynman laws recovered, without noise and with 1%": lambda: joined(
            _count(rows[name]) for name in ("feynman", "feynman-noisy")
        ),
        "Nguyen, Keijzer, Korns and the other classic suites": lambda: _count(
            rows["classic-unseen"]
        ),
        "Equations of chaotic systems with the right terms, at 2% noise": lambda: _right_terms(
            rows["odes"]
        ),
        "Laws recovered in 40,000 evaluations, with guided mutation and without": lambda: joined(
            _count(_where(rows["editors"], guidance=name)) for name in ("mutation", "none")
        ),
        "Constant fits a second against pyoperon, on 128 and 1,024 rows": lambda: joined(
            f"{row['fits'][0] / row['fits'][1]:.0f} times" for row in rows["kernel"]
        ),
        "NIST's certified nonlinear fits to 6 digits, from its starts and from none": lambda: (
            joined(
                _at_least((row["constants"] for row in fits), 6)
                for fits in _nist_fits(rows).values()
            )
        ),
    }


def conditions(rows: Rows, used: dict[str, Row]) -> str:
    """From the records of a table's measurements, which `figures.py` has checked to agree."""
    ours = [record for record in used.values() if record["by"] == "us"]
    commits, first = " and ".join(dict.fromkeys(record["commit"] for record in ours)), ours[0]
    facts = [f"Python {first['python']}", f"JAX {first['jax']}"]
    for name, record in used.items():
        if name == "kernel":
            facts += [row["isa"] for row in rows[name]]
        if name == "kernel" or record["by"] == "operon":
            facts.append(f"pyoperon {record['pyoperon']}")
        if "baseline" in record:
            facts.append(f"baseline {record['baseline']}")
    cores = f"{first['cores']} core" + "s" * (first["cores"] > 1)
    text = f"Commit {commits}, on {cores} of {first['processor']}; "
    text += f"{', '.join(dict.fromkeys(facts))}."
    for by, whose in (("us", "Our"), ("operon", "Operon's"), ("baseline", "The baseline's")):
        runs = (row for name in used if used[name]["by"] == by for row in rows[name])
        if errors := sum("error" in row for row in runs):
            text += f" {whose} searches that raised an error: {errors}."
    return f"*{text}*"


TABLES = (
    *(experts, formulas, certified, small, probabilities, intervals, laws, composites, ratios),
    *(waves, hard, longer, paper, operon, kernel, cores, start, custom, odes, editors),
    *(evaluations, nist),
)
