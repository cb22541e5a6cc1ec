"""Markov chain Monte Carlo: NumPyro's NUTS, and our elliptical slice kernel.

A "guide" is a Gaussian approximation to the posterior, such as EP's. It makes a sampler mix faster,
and the draws stay exact. Read in this order:

- `elliptical/`: elliptical slice sampling, which also works on its own with NumPyro's `MCMC`.
- `method.py`: `MCMC`, which finds a guide, and then runs `chain.py` or `guided.py`.
- `chain.py`: a chain of any NumPyro kernel: NUTS, ellipses, or both in turn.
- `guided.py`: a quicker chain, for guided ellipses over all of a model's sites.
- `curvature.py`: a better guide, for likelihoods that couple their items.
- `mixing.py`: whether the draws can be trusted.
"""
