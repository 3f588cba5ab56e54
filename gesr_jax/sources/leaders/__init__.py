"""Sources that learn from evolution's leaders, which often have most parts of a law right."""
