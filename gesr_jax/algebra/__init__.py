"""One normal form of formulas, and the simplifier built on it."""
