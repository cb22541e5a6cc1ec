"""Gaussian-process classification for ambiguous and structured labels."""
