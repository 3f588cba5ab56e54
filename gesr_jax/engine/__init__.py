"""The search loop, with its configuration, clock, checkpoints and progress."""
