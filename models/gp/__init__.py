"""The Gaussian-process prior, which declares a function inside any NumPyro model.

1. `hyperparameters`: the ways to give a setting, which are a number, `Learn`, a prior, or None;
   and `Ceiling`, by which a model limits one that is learned.
2. `prior`: `GP`, which users write, and `Prior`, the numbers that inference reads from it.
3. `inducing`: how many inducing inputs a GP gets, and where they go.
4. `reuse`: a guard for those who run a GP with NumPyro's own `Predictive`.
"""
