"""Predicted ratings: those of `BayesianMF`, and a correction for what factors miss."""
