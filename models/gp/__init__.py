"""The Gaussian-process prior, its inducing inputs and its hyperparameters."""
