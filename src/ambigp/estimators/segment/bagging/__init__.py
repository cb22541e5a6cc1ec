"""Many learners, each fitted to its own part of the data, whose predictions are averaged.

Read `ensemble` first: it trains the learners and averages them. `potentials` is what is kept of a
learner, and predicts from that. `mode` is the quick fit that the default recipe uses in place of a
whole posterior, and `bootstrap` chooses each learner's pixels under the paper's recipe.
"""
