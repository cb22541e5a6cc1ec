"""The built-in features of pixels."""
