"""`Tagger`, which gives each token of a sequence a tag.

Start with `tagger.py`, whose `fit` goes through the other modules in this order:

1. `features.py` and `words.py` turn sequences into features, and `tags.py` turns tags into numbers.
2. With several annotators, `consensus.py` finds one list of tags for each sequence.
3. `training.py` fits the CRF, with a variance and a temperature from `tuning.py`.
4. `potentials.py` gives the tags' probabilities, and `spans.py` the best valid sequence of tags.

`scores.py` compares predictions with true tags. `audit.py` and `review.py` judge the annotators.
"""
