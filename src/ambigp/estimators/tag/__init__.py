"""A tag for each token of a sequence."""
