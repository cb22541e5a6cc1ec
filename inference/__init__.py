"""Inference methods, all of which read the same NumPyro model.

A fit passes through these, in the order in which to read them:

1. `fitting.py`: `fit`, the entry point.
2. `trace/`: finds the latent Gaussian model in a NumPyro function, as a `Problem`. `placing.py`
   settles its inducing inputs.
3. `method.py`: a `Method` turns a `Problem` into a `Result`, whose posterior has one of the forms
   in `posterior.py`. The methods are in `ep/`, `laplace/`, `variational/` and `mcmc/`.
4. `refinement.py`: fits again if the result shows that the GPs were too coarse, which
   `resolution.py` measures.
5. `ladder.py`: where the user named no method, tries that of `default.py` and then slower ones,
   until one passes. `accuracy.py` is the check.
6. `fitted.py`: `Fit`, which the user gets. It predicts through `predict/` and, for grids and other
   graphs, `trw/`. It prints through `summary.py`.

The methods stand on `approximation/` (hyperparameters), `optimise/`, `algebra/` and `runtime/`.

Some words recur. A "site" is a named variable of the NumPyro model, except in EP's sense in `ep/`
and `algebra/`. An "item" is one row of the likelihood, and its "predictors" are the linear
functions of the latents that it depends on. A GP's "weights" are the standard normal variables
behind it. Values called `free` are unconstrained, such as the logarithm of a variance, and those
called `white` are standard normal noise.
"""

from ambigp.inference.mcmc.elliptical.kernel import EllipticalSlice
from ambigp.inference.posterior import Gaussian

__all__ = ["EllipticalSlice", "Gaussian"]
