"""`CrowdClassifier`, which learns one class for each item from people's votes.

Start with `classifier.py`, whose `fit` goes through the other modules in this order:

1. `features.py` reads X, and `inputs.py` the votes and what goes with them. `matching.py` refuses
   votes that would land on the wrong rows, and `ratings.py` finds whether the classes lie on a
   scale. The result is the `CrowdData` of `data.py`, which every later step takes.
2. `targets.py` decides what to predict, and `selection.py` with which model. Both consult the model
   of annotators without features, which `audit/crowd.py` fits.
3. `training.py` fits the chosen model. `fair_coin.py` guards "gpc-conf" against a confidence that
   gives the label away, and `recalibration.py` corrects "ordinal".

A fitted classifier then judges its own labels in `audit/`, and picks the next batch in
`suggestion.py`. Both show the texts or thumbnails that `shown.py` keeps.

Throughout, V votes by A annotators fall on N items, which have D features and one of K classes.
"""
