"""`Tagger`, which gives each token of a sequence a tag.

The model is a conditional random field (CRF) on a chain: `GPStruct`, in which a GP over a token's
features scores each tag, and a table scores each pair of neighbouring tags. In shapes, T counts the
tokens of one sequence, n those of all sequences, D the features and K the tags.

Start with `tagger.py`, whose `fit` goes through the other modules in this order:

1. `features.py` and `words.py` turn sequences into features, and `tags.py` turns tags into numbers.
2. With several annotators, `consensus.py` finds one list of tags for each sequence.
3. `training.py` fits the CRF, with a variance and a temperature from `tuning.py`.
4. `prediction.py` gives the tags' probabilities, and `spans.py` the best valid sequence of tags.

`scores.py` compares predictions with true tags. `audit.py` judges the annotators, and `review.py`
lets a person correct their consensus.
"""
