"""From bytes, or from values in memory, to a `Table`; and from a table to CSV."""
