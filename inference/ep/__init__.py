"""Parallel, damped expectation propagation (EP) on whitened GPs.

EP replaces each item's likelihood by a "site": an unnormalised Gaussian in that item's predictors.
(The word is EP's. NumPyro's sites, the model's named variables, are a different thing.) The
"cavity" is the posterior without that site, and the "tilted" distribution is the cavity times the
true likelihood. A "sweep" moves every site so that the posterior's moments match the tilted ones.

Read in this order:

- `sweep.py`: one sweep, with its equations.
- `fixed_point.py`: repeating sweeps until the sites settle.
- `gradient.py`: the gradient of the evidence at that fixed point.
- `engine.py`: the interface to the arithmetic, which `compiled.py` implements for any model, and
  `scalar.py` with less compilation for the commonest.
- `solver.py`: EP at given hyperparameters.
- `method.py`: `EP` itself, which searches for hyperparameters, and falls back on fractional
  updates.

Two files are for special cases: `prior_factors.py` for priors that are not Gaussian, and
`hermite.py` for cheaper quadrature on many items.
"""
