"""Elliptical slice sampling (Murray, Adams and MacKay, 2010), as a NumPyro kernel.

`step.py` is the algorithm, as in the paper. `ellipses.py` finds the ellipse and the likelihood that
it needs from a NumPyro model. `kernel.py` joins the two behind NumPyro's `MCMCKernel` interface.
"""
