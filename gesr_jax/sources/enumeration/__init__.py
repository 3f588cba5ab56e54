"""Enumeration of small formulas, and exact matching of pairs of them."""
