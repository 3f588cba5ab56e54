"""What the host can learn from a table without evolving anything."""
