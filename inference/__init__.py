"""Inference methods, all of which read the same NumPyro model."""
