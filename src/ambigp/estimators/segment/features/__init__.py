"""The features of pixels: the numbers from which the learners tell the classes apart.

Read `filters` for the colour space and the small filters, then `pixels`, whose `feature_strips`
puts the built-in features together. `shape` adds those of small objects, wider surroundings and
neighbouring slices, and `context` those that depend on the whole image. `patches` turns the output
of a pretrained encoder into further features.
"""
