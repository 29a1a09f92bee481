"""Models that are fitted on top of another model's factors."""
