"""Numerical routines that the likelihoods and the links need. None of them depends on another.

Two compute an expectation under a Gaussian:

- `quadrature`: of any likelihood, in one dimension or in many. Read this one first.
- `log_concave`: in one dimension and over an interval, of a log-concave likelihood.

`normal_cdf` is a quick log Φ, and `arrays` lets the same code run on JAX or on NumPy.
"""
