"""From candidates to answers: refitting in float64, snapping, the evidence and ranking."""
