"""From a NumPyro model to the description that every inference method reads."""
