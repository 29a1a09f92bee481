"""Fitting the pipeline: which sources to use, what to hold out, and the rankers."""
