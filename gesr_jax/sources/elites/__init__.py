"""Sources that learn from evolution's elites, which often have most parts of a law right."""
