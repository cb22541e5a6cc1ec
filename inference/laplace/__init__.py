"""Laplace's method: a Gaussian at the posterior's mode."""
