"""Measures the kernels and the phases of a search."""
