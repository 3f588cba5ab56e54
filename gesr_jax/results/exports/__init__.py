"""Formulas and results in other notations, libraries and media. Each loads when first used."""
