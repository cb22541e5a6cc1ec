"""Laplace's method: a Gaussian at the posterior's mode, with the curvature that it has there.

Read in this order:

- `objectives.py`: the log posterior of the latents, and its curvature.
- `mode.py`: the climb to its mode.
- `starts.py`: where the climb begins, so that it ends at the highest mode.
- `centre.py`: moving the Gaussian from the mode towards the mean.
- `method.py`: `Laplace` itself, with its evidence and the gradient that learns hyperparameters.
"""
