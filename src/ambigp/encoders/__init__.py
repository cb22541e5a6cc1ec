"""Pretrained models that turn raw texts and images into features.

`files` finds a model's files, `network` loads them, and `text` and `image` are the encoders.
PyTorch is imported only when something is encoded.
"""
