"""Turns the fit of a written formula into a `Formula`, with error bars under the user's names."""

import dataclasses
import itertools

import numpy as np

from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.results.uncertainty import Uncertainty
from gesr_jax.selection import error_bars
from gesr_jax.selection.diagnostics import diagnosed
from gesr_jax.selection.profiles import profile_intervals
from gesr_jax.selection.thresholds import with_threshold_error, without_derivative
from gesr_jax.selection.written import WrittenFit


@np.errstate(all="ignore")
def formula_of(fit: WrittenFit) -> tuple[Formula, list[str]]:
    """Also what to warn of."""
    model, descent, evidence = fit.model, fit.descent, fit.evidence
    scans = {c: found for c in without_derivative(model) if (found := descent.scan(fit.point, c))}
    r_factor = descent.plain.linearise(fit.point)[1]
    is_held = descent.plain.against_bounds(fit.point, r_factor)
    is_held[list(scans)] = True
    held = list(itertools.compress(model.names, is_held))
    uncertainty = error_bars.of_written(fit.tree, model.labels, evidence, held)
    if evidence.noise_kind == "heavy-tailed":  # its rows only stand in for the robust loss
        moving = r_factor * np.append(~is_held, True)
        is_stranded = not (moving[:, :-1].any(axis=0) | is_held).all()
        settled = error_bars.is_stationary(moving, evidence) and not is_stranded
        uncertainty = dataclasses.replace(uncertainty, converged=settled)
    if runaways := descent.runaways(fit.point):
        uncertainty = dataclasses.replace(uncertainty, converged=False)
    profile = profile_intervals(uncertainty, evidence, model.bounds)
    uncertainty = dataclasses.replace(uncertainty, profile=profile)
    for place, found in scans.items():
        uncertainty = with_threshold_error(uncertainty, place, found, evidence)
    formula = diagnosed(_named(fit, uncertainty), evidence)
    return formula, _warnings(formula, fit, runaways)


def _named(fit: WrittenFit, uncertainty: Uncertainty) -> Formula:
    written, table = fit.written, fit.evidence.table
    ungrouped = dataclasses.replace(table, group_labels=())
    formula = make_formula(fit.tree, ungrouped, uncertainty, loss=fit.evidence.reported_loss)
    if not table.group_labels:
        return formula
    extras = dataclasses.replace(formula.extras, varying=written.varying, groups=table.group_labels)
    extras = dataclasses.replace(extras, group_column=table.group_column)
    tree = written.printed(uncertainty.values, len(table.names))
    return dataclasses.replace(formula, tree=tree, extras=extras)


def _warnings(formula: Formula, fit: WrittenFit, runaways: list[str]) -> list[str]:
    if runaways:
        return [
            f"The fit has not converged: it improves without end as {', '.join(runaways)} "
            f"grow{'s' * (len(runaways) == 1)}. Bound or fix one, or simplify the formula."
        ]
    said = []
    if not formula.converged:
        said.append(f"The fit has not converged. {fit.descent.advice(fit.point)}")
    if names := ", ".join(formula.undetermined):
        said.append(f"The data cannot determine or separate these constants: {names}.")
    return said
