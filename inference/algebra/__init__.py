"""The linear algebra of a Gaussian prior times Gaussian sites, which the methods share.

A "site" here is EP's term, not NumPyro's: an unnormalised Gaussian exp(νᵀx - xᵀ T x / 2) that
stands in for one item's likelihood, as a function of that item's D predictors x. EP, Laplace's
method and `Variational` choose the sites differently, and all then need the posterior that they
imply.

Read in this order:

- `small.py`: arithmetic on one small matrix [D, D] for each of N items.
- `basis.py`: the posterior of the weights behind the predictors, in JAX, for any model.
- `outputs.py`: a cheaper posterior for a GP with many outputs, which it keeps independent.
- `lapack.py`: the posterior of a single GP in NumPy and LAPACK, which compiles nothing.
"""
