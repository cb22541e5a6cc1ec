"""Kernels, the GP prior, likelihoods and the NumPyro models built from them."""
