"""Models that predict the gaps of a row from its other cells."""
