"""`Segmenter`, which learns each pixel's class probabilities from masks or scribbles.

It is a bag of *learners*. Each is a sparse GP from a pixel's features to the logits f of the
classes, fitted to its own sample of the labelled pixels. The default recipe averages their f,
smooths that with a Potts field whose *edges* join neighbouring pixels, and calibrates the result on
training pixels that were held out.

Read `segmenter` for the interface, then `training.train_calibrated`, which leads through a fit:

1. `inputs` reads and checks the images and masks, and `recipes` holds the sizes and the method.
2. `featuriser` standardises the pixels' `features`. `prepared` holds the training images with their
   features and their augmented copies.
3. `pool` samples the training pixels, and splits them into folds.
4. `kernel` chooses the kernel on those folds, by `search`.
5. `bagging` fits the learners.
6. `held_out` predicts parts of the training images without their labels. On those, `edges` chooses
   the smoothing, and `scores` measures the result.

`prediction` applies the fitted parts to a new image, and `familiarity` tells whether that image is
unlike the training images. With several people's masks, `annotators` estimates how reliable each
person is, and `consensus` merges their masks.

In shapes, K counts classes, D features, C channels, M inducing inputs, and n or N pixels. An image
is [H, W, C], and a volume [Z, H, W, C]. A *plane* is one slice [H, W, C], of which a flat image has
one. A flat index numbers the pixels row by row.
"""
