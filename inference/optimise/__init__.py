"""Maximising smooth functions: L-BFGS, and the search for hyperparameters that is built on it."""
