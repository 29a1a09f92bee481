"""Components of a matrix with gaps, as scikit-learn transformers.

matrix      the input, in one of three forms
base        what the estimators share: reading the input, and labelling the output
selection   the number of components, from held-out cells
pca/  nmf/  robust/    each has its estimator in `model`, beside its solvers
"""
