"""What the image experiments share."""
