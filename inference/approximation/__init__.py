"""What the Gaussian methods share: the posterior of the sites, and of the hyperparameters."""
