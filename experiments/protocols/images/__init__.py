"""What the image experiments share.

Read `methods` first, for the ways of labelling pixels that are compared; then `scores`, which runs
one of them on a split and reports the results. `forest_features` makes the GPstruct paper's kind of
features.
"""
