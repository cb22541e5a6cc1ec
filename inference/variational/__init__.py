"""Variational inference: `Variational`, for many classes and for chains, and NumPyro's `SVI`.

`Variational` maximises the evidence lower bound over a Gaussian q,

    bound = E_q log p(observations | predictors) - KL(q ‖ prior).

Read `expectation.py` for the first term, which is all that a model has to compile, and
`covariance.py` for the second. `on_host.py` and `compiled.py` are its two implementations.
`solver.py` climbs their sum, and `method.py` chooses the parts.
"""
