"""How one variable is drawn from the others.

Every equation is a regression on `Terms`, refitted for each draw under the random
weights of the Bayesian bootstrap (Rubin, 1981). That carries the uncertainty of its
parameters into the draws, and assumes nothing about the errors' distribution. The
equations differ in how they then add an error.
"""
