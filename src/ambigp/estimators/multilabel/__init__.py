"""`MultiLabelClassifier`, for items that may each have several of T tags.

A vote is a set of tags. It is also T ticks, one for each tag, which the annotator made or withheld.
Start with `classifier.py`, whose `fit` goes through the other modules in this order:

1. `reading.py` turns the user's labels into the `TagData` of `data.py`.
2. `crowd.py` fits the model of annotators to the ticks. What it says of each item is the soft label
   from which the GP, `GPTags`, learns.
3. `targets.py` calibrates the GP for the true tags, for a majority and for one vote.

`audit.py` reports on the fitted annotators, for the classifier and for `aggregate`.
"""
