"""The methods that ambigp is compared with. Each file can be read alone.

- For votes: `aggregation` (the majority, Dawid-Skene and MACE), and `staple` for masks.
- For classifiers: `svm` (the SVM and SVM+), and `peers` (other libraries' GP classifiers, and
  logistic regression).
- For sequences: `crfsuite`.
- For images: `linear_crf`, one of whose losses needs `differentiable_trw`; `pixel_forest`, a random
  forest; and `numpy_trw`, against which message passing is timed.
"""
