"""What a posterior says about new data.

`Fit` calls this package, which works alike for every method's posterior: a Gaussian, a mixture of
Gaussians, or draws. Read `components.py` first, which gives them one form. After that there are
three paths, and each can be read by itself.

A GP at each new input by itself, for `Fit.latent` and a built-in classifier's `predict_proba`:

- `marginals.py` gives the GP's moments, and averages the model's link over them. It also measures
  distances between inputs under the fitted kernel.
- `in_numpy.py` does the same for the commonest case, without compiling anything.

The whole model on new data, for `Fit.predictive`, `Fit.log_predictive`, and `predict_proba` with a
user's own model:

- `new_data.py` checks the call. Its hardest question is whether a site's rows are those that were
  fitted, and `units.py` has the rules. Those rest on `rows.py`, which finds how the model reads a
  site, and on `probes.py`, which finds what the data alone change.
- `batches.py` refuses a model that treats an item differently according to the other items.
- `simulation.py` makes joint draws, and `extension.py` draws the rows that a site has gained.
- `scoring.py` gives predictive densities, through `integration.py` where no draws are needed. It
  also scores each training item as if it had been left out, and `groups.py` does that for groups.

Labels on a graph, for a structured model's `predict_proba`:

- `structured.py` averages over draws. `unaries.py` draws the GP at a graph's nodes,
  `sparse_features.py` does that for words, and `beliefs.py` gives each draw's marginals.
- `smoothed.py` is for a model whose edges were set on held-out pixels.

Sites, latents, items and predictors are introduced in `inference/trace/__init__.py`.
"""
