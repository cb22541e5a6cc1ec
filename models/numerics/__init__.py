"""Quadrature, and the normal distribution function."""
