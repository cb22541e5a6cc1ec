"""Numerical routines that the likelihoods and the links need. None of them depends on another.

Most compute an expectation under a Gaussian:

- `quadrature`: in one dimension, of any likelihood. Read this one first.
- `log_concave`: in one dimension and over an interval, of a log-concave likelihood.
- `points`: in many dimensions, by fixed quasi-random points.

`normal_cdf` is a quick log Φ, and `arrays` lets the same code run on JAX or on NumPy.
"""
