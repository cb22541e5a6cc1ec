"""Markov chain Monte Carlo: NumPyro's NUTS, and our elliptical slice kernel."""
