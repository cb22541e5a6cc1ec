"""Tree-reweighted belief propagation on grids."""
