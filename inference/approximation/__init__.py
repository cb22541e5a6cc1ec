"""What EP and Laplace's method share: the posterior of the sites, and of the hyperparameters."""
