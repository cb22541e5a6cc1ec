"""Images for segmentation: reading them and their masks, writing masks, and overlays."""
