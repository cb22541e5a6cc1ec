"""Tagged text: CoNLL files and their relatives, plain text, and annotation tools' spans.

`files.read_corpus` tells the format. A file with a token on each line becomes a `Sheet`, through
`treebank` if it is CoNLL-U and otherwise through `lines`. `layout` finds the columns that place
each token, `columns` those of the tags, and `sentences` makes the `Corpus`. `tagsets` knows what
tags look like, and `plain` reads text that has none.
"""
