"""Images for segmentation: reading them and their masks, pixel features, and overlays."""
