"""A formula as text for a reader."""

from gesr_jax.results.fitted import FittedFormula


def of_formula(formula: FittedFormula) -> str:
    """The formula, its fit, and its constants with their standard errors, as text."""
    lines = [str(formula), f"  loss {formula.loss:.6g}, R2 {formula.r2:.9g}, size {formula.size}"]
    if formula.reduced_chi_square is not None:
        lines[-1] += f", reduced chi-square {formula.reduced_chi_square:.4g}"
    for name, error in formula.standard_errors.items():
        line = f"  {name} = {formula.constants[name]:.10g}"
        if name in formula.undetermined:
            line += " (not determined by the data)"
        elif name in formula.snapped:
            line += f" (snapped from {formula.snapped[name]:.10g} +/- {error:.3g})"
        else:
            line += f" +/- {error:.3g}"
        lines.append(line)
    lines += [f"  {name} = {part}" for name, part in formula.parts.items()]
    used = {formula.symbols[column] for column in formula.tree.columns()}
    known = {name: value for name, value in formula.known_constants.items() if name in used}
    lines += [f"  {name} = {value:.10g} (known, in SI)" for name, value in known.items()]
    lines += [f"  {rival} fits about as well (loss {rival.loss:.6g})" for rival in formula.rivals]
    return "\n".join(lines + ["  The fit has not converged."] * (not formula.converged))
