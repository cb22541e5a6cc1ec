"""Pretrained models that turn raw texts and images into features.

`text` and `image` are the encoders. `files` finds a model's files, and `network` loads them. What
a model's makers do before and after their network is in `sentences` for texts and in `vision` for
images; `pictures` brings users' images to one range of values. PyTorch is imported only when
something is encoded.
"""
