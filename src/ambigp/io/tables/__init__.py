"""Read features and votes from files as people save them."""
