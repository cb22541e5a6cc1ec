"""The estimators, which stand between a user's data and the models.

An estimator checks its input, scales the features, chooses defaults, fits a model, and gives the
results under the user's own names for the classes, items and annotators.

Start with `crowd`, the classifier for votes, or with `aggregate`, which needs no features.
`multilabel` is for votes that hold several tags, `tag` for sentences and `segment` for images. They
share `annotators`, which fits the model of how people err, and `calibration`, which corrects
probabilities on held-out predictions. `methods`, `preparation` and `scaling` deal with the settings
and the features.
"""
