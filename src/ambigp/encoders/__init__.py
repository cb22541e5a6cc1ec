"""Pretrained models that turn raw texts and images into features.

Read in this order:

1. `base` has what the two encoders share, as scikit-learn transformers.
2. `files` finds a model's files at one revision, and `network` loads and runs them.
3. `text` is the `TextEncoder`. `sentences` holds what a model's makers do before and after their
   network, and `unknown` warns of characters that the model cannot read.
4. `image` is the `ImageEncoder`. `pictures` brings users' images to one range of values, and
   `vision` prepares them and pools their patches as the makers do.

PyTorch is imported only when something is encoded.
"""
