"""Variational inference: `Variational`, for many classes and for chains, and NumPyro's `SVI`.

`Variational` maximises the evidence lower bound over a Gaussian q,

    bound = E_q log p(observations | predictors) - KL(q ‖ prior).

q is held as a mean, and as a precision T on each item's predictors, like that of one of EP's sites.
The "beliefs" are the predictors' means and variances under q. Elsewhere in this package a "site" is
one of NumPyro's: a named variable of the model.

Read in this order:

- `expectation.py`: the first term with its gradients, which is all that a model has to compile.
- `covariance.py`: the second term, and the interface to the linear algebra.
- `solver.py`: the loop that climbs the bound.
- `on_host.py`: that linear algebra in LAPACK, for the built-in models, on the forms in `one_gp.py`.
- `compiled.py`: that linear algebra in XLA, for any latent Gaussian model.
- `method.py`: `Variational` itself, which chooses between the two and searches for hyperparameters.

`svi.py` stands alone.
"""
