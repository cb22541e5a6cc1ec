"""`Segmenter`: its inputs, its recipes and its training."""
