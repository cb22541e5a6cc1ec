"""GPstruct: a conditional random field (CRF) that labels every node of a graph, with GP unaries.

A *structure* is one sequence, image, volume or network. Each node has a *unary* log-potential for
each class, and each edge has a `table` of log-potentials for the classes at its two ends.

Read in this order:

1. `graph`: the nodes and the edges of one structure.
2. `gpstruct`: the model. `structures` and `maps` check its data.
3. The pseudo-likelihood, which is the default: `pseudo`. `smoothing` is the segmenter's variant.
4. The exact likelihood. Its sums over labellings are in `forest` and `chains` for graphs without
   loops, and in `exact` for the narrow grids of `grid`. `fields` applies them to all the training
   structures at once, and `likelihood` makes that a NumPyro distribution.
5. Several annotators: `annotators` is the model, `annotations` its data, and `reports` its
   distributions.
6. `link`: what prediction asks of these models.

In shapes, N counts the structures, n the nodes, E the edges, and K the classes. A sequence has T
nodes, and an image H × W.
"""
