"""From bytes, or from values in memory, to a `Table`; and from a table to CSV.

Start with `table`, which defines a `Table` and makes one of values in memory, and `reading`, which
tells a file's format. Each format has a module: `records` for JSON and Parquet, `arrays`, `excel`,
and `delimited` for CSV and its like. The last goes through `text` (bytes to UTF-8), `splitting`
(lines to cells) and `header`, which token files use too. `cells` reads numbers and gaps, and
`writing` writes CSV.
"""
