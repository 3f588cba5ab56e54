"""One HTML page about a formula, with no scripts, and nothing to fetch."""

import base64
import functools
import io
import json
import warnings
from collections.abc import Callable
from html import escape
from typing import Any

from gesr_jax.extras import needed
from gesr_jax.language.printing import to_text
from gesr_jax.results import curves, plots, summary
from gesr_jax.results.exports import code, latex, tables
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.outcome import SearchOutcome
from gesr_jax.results.presentation import Presentation

MOST_SLICES = 6
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2330; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
img { max-width: 100% } .law { display: block; margin: 1.5rem auto }
.plots { display: grid; gap: 1rem;
         grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)) }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums }
th, td { padding: 0.25rem 0.6rem; border-bottom: 1px solid #dde1e7; vertical-align: top }
th:not(:last-child), td:not(:last-child) { white-space: nowrap }
pre { background: #f4f6f8; padding: 0.75rem; white-space: pre-wrap }
.verdict { font-size: 1.1rem } .plots img { width: 100% }
.remark { background: #fff6dd; border-left: 4px solid #e0a800; padding: 0.5rem 0.75rem }
"""


def page(best: FittedFormula, result: SearchOutcome | None, X: Any, y: Any, **rows: Any) -> str:
    """Without a `result`, the formula is one that the user wrote."""
    title, shown = f"A formula for {best.target}", Presentation(best)
    left, answer = tables.left_side_latex(best), f"{summary.left_side(best)} = "
    verdict = summary.verdict(result) if result else "Its form was given, and its constants fitted."
    texts = filter(None, [summary.text(best), summary.piecewise(best)])
    noise = f" Noise: {summary.noise(best)}." * bool(summary.noise(best))
    facts = f"Fit: {summary.scores(best)}. The loss is the {best.extras.loss}.{noise}"
    parts = [
        f"<h1>{escape(title)}</h1>",
        _typeset(f"{left} = {latex.to_latex(shown.rounded(True), shown.symbols)}", str(best)),
        *(f"<pre>{escape(answer + text)}</pre>" for text in texts),
        f'<p class="verdict">{escape(verdict)}</p>',
        f"<p>{escape(facts)}</p>",
        tables.html_remarks(summary.remarks(best, result)),
        f'<div class="plots">{"".join(_plots(best, result, X, y, rows))}</div>',
        _constants(best, to_text(shown.named, shown.symbols)),
        tables.html_alternatives(result, "h2") if result else "",
        "<h2>To take away</h2>",
        _folded("Every digit", f"{answer}{best}"),
        _folded("LaTeX", f"{left} = {tables.formula_latex(best)}"),
        *_sources(best),
        _provenance(result) if result else "",
    ]
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{STYLE}</style>\n</head>\n<body>\n"
        + "\n".join(parts)
        + "\n</body>\n</html>\n"
    )


def _sources(formula: FittedFormula) -> list[str]:
    try:
        formula.check_exportable(may_be_custom=False)
    except ValueError as error:
        return [f"<p>{escape(str(error))}</p>"]
    return [_folded(name, code.of_formula(formula, name, "formula")) for name in ("NumPy", "C")]


def _plots(
    best: FittedFormula, result: SearchOutcome | None, X: Any, y: Any, rows: dict[str, Any]
) -> list[str]:
    fit = functools.partial(plots.fit, result or best, X, y, **rows)
    figures = {
        "The fit": fit,
        "The residuals": functools.partial(plots.residuals, best, X, y, **rows),
    }
    names = [best.names[column] for column in curves.measured_columns(best)]
    for name in names[:MOST_SLICES] if len(names) > 1 else ():
        figures[f"A slice along {name}"] = functools.partial(fit, along=name)
    return [_plot(title, draw) for title, draw in figures.items()]


def _constants(formula: FittedFormula, form: str) -> str:
    rows = list(map(list, summary.constants(formula)))
    table = tables.html_table(["name", "value ± standard error", ""], rows)
    return f"<h2>Constants</h2><pre>{escape(form)}</pre>{table}" * bool(rows)


def _provenance(result: SearchOutcome) -> str:
    record = {name: getattr(result, name) for name in ("options", "versions", "data_hash")}
    skipped = result.skipped.items()
    drawing = _plot("The front", functools.partial(plots.front, result))
    front = tables.html_front(result)
    return (
        f"<h2>The search</h2><p>{result.evaluations:,} candidates in {result.seconds:.1f} s, with "
        f"backend {escape(result.backend)} on {escape(result.devices)}. "
        f"Stop reason: {escape(result.stop_reason)}.</p>"
        + "".join(f"<p>Skipped {escape(f'{stage}: {why}')}</p>" for stage, why in skipped)
        + f"<details><summary>The front</summary>{drawing}{front}</details>"
        + _folded("What replays it", json.dumps(record, indent=2))
    )


def _folded(title: str, text: str) -> str:
    return f"<details><summary>{title}</summary><pre>{escape(text)}</pre></details>"


def _plot(title: str, draw: Callable[..., Any]) -> str:
    figure = needed("matplotlib.figure", "plot").Figure((5.2, 3.8), layout="constrained")
    draw(ax=figure.subplots())
    return _image(figure, title, "plot")


def _typeset(source: str, text: str) -> str:
    figure = needed("matplotlib.figure", "plot").Figure((0.1, 0.1))
    source = source.replace(r"\frac", r"\dfrac").replace(r"\&", r"\text{&}")
    figure.text(0, 0, f"${source}$", fontsize=20, math_fontfamily="stix", usetex=False)
    try:
        return _image(figure, text, "law", bbox_inches="tight")
    except (ValueError, RecursionError):
        return ""  # matplotlib sets only part of LaTeX, and the text stands right below


def _image(figure: Any, text: str, kind: str, **how: Any) -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawing := io.BytesIO(), format="svg", dpi=150, metadata=blank, **how)
    source = "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
    return f'<img class="{kind}" alt="{escape(text)}" src="{source}">'
