"""Kernels, the GP prior, likelihoods and the NumPyro models built from them."""

from importlib import import_module

import numpyro

# ArviZ leaves a lazy stand-in for NumPyro. If `import numpyro.distributions` is the first to touch
# it, that package is run twice and forgets this submodule, through which `numpyro.factor` goes.
numpyro.distributions.distribution = import_module("numpyro.distributions.distribution")
