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
from gesr_jax.results import plots
from gesr_jax.results.exports import code, latex, tables
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.outcome import SearchOutcome

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d2330; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
img { max-width: 100% } .law { display: block; margin: 1.5rem auto }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(18rem, 1fr)); gap: 1rem }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums }
th, td { padding: 0.25rem 0.6rem; border-bottom: 1px solid #dde1e7; vertical-align: top }
th:not(:last-child), td:not(:last-child) { white-space: nowrap }
pre { background: #f4f6f8; padding: 0.75rem; white-space: pre-wrap }
.remark { background: #fff6dd; border-left: 4px solid #e0a800; padding: 0.5rem 0.75rem }
"""


def page(best: FittedFormula, result: SearchOutcome | None, X: Any, y: Any, **rows: Any) -> str:
    """Without a `result`, the formula is one that the user wrote."""
    figures = {
        "The fit": functools.partial(plots.fit, best, X, y, **rows),
        "The residuals": functools.partial(plots.residuals, best, X, y, **rows),
    } | ({"The front": functools.partial(plots.front, result)} if result else {})
    facts = f"R² {best.r2:.9g}, {escape(str(best.extras.loss))} {best.loss:.4g}, {best.size} nodes"
    if best.reduced_chi_square is not None:
        facts += f", reduced chi-square {best.reduced_chi_square:.4g}"
    title, equation = f"A formula for {best.target}", f"{latex.symbol(best.target)} = "
    unconverged = [] if best.converged else ["The fit has not converged."]
    parts = [
        f"<h1>{escape(title)}</h1>",
        _typeset(equation + tables.formula_latex(best), str(best)),
        f"<pre>{escape(f'{best.target} = {best}')}</pre>",
        f"<p>{facts}. {_verdict(result)}</p>",
        tables.html_remarks(result.remarks() if result else unconverged),
        f'<div class="plots">{"".join(_plot(*plot) for plot in figures.items())}</div>',
        _constants(best),
        f"<h2>The front</h2>{tables.html_front(result.front, best)}" if result else "",
        "<h2>To take away</h2>",
        _folded("LaTeX", equation + tables.formula_latex(best)),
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
    to_code = functools.partial(code.to_code, formula.numeric_tree, formula.names)
    return [_folded(language, to_code(language, "formula")) for language in ("NumPy", "C")]


def _verdict(result: SearchOutcome | None) -> str:
    if result is None:
        return "Its form was given, and its constants were fitted."
    if result.origin == "rescored":
        return "These scores are on rows that it was not fitted to."
    if result.stop_reason == "exact":
        return "It fits every row to within rounding."
    return "It is the best balance of fit and size that the search found, not a proven law."


def _constants(formula: FittedFormula) -> str:
    def remark(name: str) -> str:
        if name in formula.snapped:
            return f"snapped from {formula.snapped[name]:.10g}"
        return "not determined by the data" * (name in formula.undetermined)

    rows = [
        [name, f"{formula.constants[name]:.10g}", f"{error:.3g}", remark(name)]
        for name, error in formula.standard_errors.items()
    ]
    table = tables.html_table(["name", "value", "standard error", ""], rows)
    return f"<h2>Constants</h2>{table}" * bool(rows)


def _provenance(result: SearchOutcome) -> str:
    record = {name: getattr(result, name) for name in ("options", "versions", "data_hash")}
    skipped = result.skipped.items()
    return (
        f"<h2>The search</h2><p>{result.evaluations:,} candidates in {result.seconds:.1f} s, with "
        f"backend {escape(result.backend)} on {escape(result.devices)}. "
        f"Stop reason: {escape(result.stop_reason)}.</p>"
        + "".join(f"<p>Skipped {escape(f'{stage}: {why}')}</p>" for stage, why in skipped)
        + _folded("What replays it", json.dumps(record, indent=2))
    )


def _folded(title: str, text: str) -> str:
    return f"<details><summary>{title}</summary><pre>{escape(text)}</pre></details>"


def _plot(title: str, draw: Callable[..., Any]) -> str:
    figure = needed("matplotlib.figure", "plot").Figure((4.2, 3.4), layout="constrained")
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
