"""`BayesianMF`: `model` is the estimator, `inference` its sweeps, and the other modules
one ingredient each.
"""
