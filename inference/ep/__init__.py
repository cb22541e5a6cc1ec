"""Parallel, damped expectation propagation on whitened GPs."""
