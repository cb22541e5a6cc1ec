"""Many learners, each fitted to its own part of the data."""
