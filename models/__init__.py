"""The GP prior, its kernels, and the NumPyro models that are built from them.

A model says how data arise, and knows nothing of how it is fitted: that is `ambigp.inference`.
Read the packages in this order:

1. `gp`: the Gaussian-process prior, which any NumPyro model can use, and `kernels`.
2. `annotators`: how people err. It is a model of votes alone, and lends its confusion tables to the
   models below. Skip it if your labels do not name their annotators.
3. `crowd`: classifiers of single items, from labels, confidences, votes or ratings.
4. `crf`: models that label every node of a sequence, an image or another graph.

`base` and `numerics` support the others, and can be looked up as needed.

Shapes are written in brackets. Unless a docstring says otherwise, N counts the items, D the
features, K the classes, M the inducing inputs, A the annotators, and R the seats for votes on one
item. In an array of labels or votes, -1 means that there is none.
"""

# ArviZ loads NumPyro lazily, and Python then runs twice any submodule that is imported before it.
import numpyro  # noqa: F401
