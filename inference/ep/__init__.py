"""Parallel, damped expectation propagation (EP) on whitened GPs.

EP replaces each item's likelihood by a "site": an unnormalised Gaussian in that item's predictors.
(The word is EP's. NumPyro's sites, the model's named variables, are a different thing.) The
"cavity" is the posterior without that site, and the "tilted" distribution is the cavity times the
true likelihood. A "sweep" moves every site so that the posterior's moments match the tilted ones.

Read in this order:

- `sweep.py`: one sweep, with its equations.
- `fixed_point.py`: repeating sweeps until the sites settle.
- `gradient.py`: the gradient of the evidence at that fixed point.
- `solver.py`: EP at given hyperparameters. It leaves the arithmetic to a `Sweeper`.
- `compiled.py` and `scalar.py`: a `Sweeper` for any model, and one that compiles less, for the
  commonest.
- `method.py`: `EP` itself, which searches for hyperparameters, and falls back on fractional
  updates.
- `prior_factors.py`: the further sites that a prior needs if it is not Gaussian.

Blocks of predictors, and the parts that they are split into, are introduced in
`approximation/target.py`.
"""
