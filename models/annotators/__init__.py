"""How people err: one model of votes, for classes, ratings, tokens and pixels.

An item's votes arise in three steps, each with a file. Read them in this order:

1. `readings`: the item has a main reading, and perhaps a second that some people perceive instead.
2. `tables`: each annotator reports what they perceived through a confusion table of their own.
3. `truth`: the true class is usually the main reading, and gold labels tell how usually.

Then read how they are joined and fitted:

4. `ballots`: the data. `likelihood` is their density, in which groups of annotators err together.
5. `model`: `Annotators`, the NumPyro program. Its prior has the constants of `priors`, and is
   otherwise read off `coincidences`, the table of how often two votes on an item name each pair
   of classes.
6. `em`: the quick solver, in NumPy.

The GP models of `crowd` and `crf` take the tables from `beside_gp`, and hold their votes item by
item in `panels`.

Shapes use the same letters throughout: V votes by A annotators on N items, K classes, S states of
an item, C contexts of a vote, and R shades that can be perceived (K, except on a short scale). In
`panels` alone, R counts an item's seats for votes.
"""
