"""Inference methods, all of which read the same NumPyro model."""

from ambigp.inference.mcmc.elliptical.kernel import EllipticalSlice
from ambigp.inference.posterior import Gaussian

__all__ = ["EllipticalSlice", "Gaussian"]
