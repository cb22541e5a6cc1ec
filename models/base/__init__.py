"""What every model stands on: immutability, checks of data, and the built-in models' base."""
