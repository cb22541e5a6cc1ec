"""Classifiers that learn from labels, confidences and votes, with their likelihoods."""
