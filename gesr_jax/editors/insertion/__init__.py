"""Guided edits that need no training: a score test picks the term that a parent lacks."""
