"""Pretraining of the editors: `gesr train RECIPE --out DIR`."""
