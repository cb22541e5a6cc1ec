"""The experiments' data sets: read from a folder that the user names, or simulated without one.

docs/experiments.md gives the folder's layout. Start with `crowds`, which most experiments use.

- `crowds`: items with features and votes. `simulated_crowds` makes such sets with known kinds of
  annotator, and `simulated_tags` makes votes that are sets of tags.
- `vote_sets`: votes and gold labels, without features.
- `images` and `sequences`: labelled pixels and tagged tokens.
- `posteriors`: well-known Bayesian models with their data.
"""
