"""How people err: one model of votes, for classes, ratings, tokens and pixels.

An item's votes arise in three steps, each with a file. Read them in this order:

1. `readings`: the item has a main reading, and perhaps a second that some people perceive instead.
2. `tables`: each annotator reports what they perceived through a confusion table of their own.
3. `truth`: the true class is usually the main reading, and gold labels tell how usually.

`model` joins them as a NumPyro program, over the data of `ballots` and with the density of
`likelihood`. Its prior has the constants of `priors`, and reads `coincidences`. `voices` adds
groups who err together, and `em` is the quick solver. `beside_gp` and `panels` serve the GP models.

Shapes use the same letters throughout: V votes by A annotators on N items, K classes, S states of
an item, R shades that can be perceived (K, except on a short scale), and C contexts of a vote.
"""
