"""Read features, votes and images from files as people save them."""
