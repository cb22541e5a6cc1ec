"""The estimators, which stand between a user's data and the models.

An estimator checks its input, scales the features, chooses defaults, fits a model, and gives the
results under the user's own names for the classes, items and annotators.

Start with `crowd`, the classifier for votes. `multilabel` builds on it for votes that hold several
tags, and `aggregate` on both for votes without features. `tag` is for sentences and `segment` for
images. They all share:

- `annotators`, which fits the model of how people err;
- `calibration`, which corrects probabilities on held-out predictions;
- `methods`, which reads the names of inference methods, and `preparation` and `scaling`, which turn
  a table into standardised features.
"""
