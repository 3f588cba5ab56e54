"""Differential equations from trajectories, and their simulation."""
