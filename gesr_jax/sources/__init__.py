"""What proposes candidates beside evolution."""
