"""`CrowdClassifier`, which learns one class for each item from people's votes.

Start with `classifier.py`, whose `fit` goes through the other modules in this order:

1. `features.py` reads X, and `inputs.py`, `matching.py`, `groups.py` and `ratings.py` check the
   votes and what goes with them. The result is the `CrowdData` of `data.py`.
2. `targets.py` decides what to predict, and `selection.py` with which model.
3. `training.py` fits that model, and `recalibration.py` corrects the ordinal one.

A fitted classifier then judges its own labels in `audit/`, and picks the next batch in
`suggestion.py`. Both show the texts or thumbnails that `shown.py` keeps.
"""
