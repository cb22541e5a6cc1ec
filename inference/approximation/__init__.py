"""What EP, Laplace's method and `Variational` share, since each fits a Gaussian to the latents.

At given hyperparameters:

- `target.py` splits the model into parts whose posteriors are kept independent.
- `matrices.py` gives the GPs' kernel matrices to the engines that run in LAPACK.
- `factored.py` handles latent sites whose priors are not Gaussian.
- `assembly.py` turns the parts' posteriors into one `Gaussian` over the model's own sites.

For the hyperparameters themselves, start at `hyperparameters.py`, which calls the others:

- `scales.py` chooses starting values in the units of the data.
- `optima.py` looks for optima other than the first that was found.
- `integration.py` averages over the hyperparameters that have priors.
- `cost.py` says how many fits a problem can afford for those last two.
"""
