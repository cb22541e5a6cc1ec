"""Tagged text: CoNLL files and their relatives, and annotation tools' spans."""
