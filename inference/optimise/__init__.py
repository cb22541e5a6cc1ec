"""Maximising smooth functions that may fail to evaluate at some points.

`lbfgs.py` is the optimiser, and knows nothing of models. `evidence.py` uses it to search for
hyperparameters: it chooses their units, limits their moves, and decides when to stop.
"""
