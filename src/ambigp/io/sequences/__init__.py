"""Tagged text: CoNLL files and their relatives, plain text, and annotation tools' spans.

Start with `corpus`, which defines what all of them become, and `files.read_corpus`, which tells a
file's format. `plain` reads text without tags. A file with a token on each line takes four steps:

1. `treebank` for CoNLL-U, or else `lines`, splits it into a `sheet` of cells.
2. `layout` finds the columns that place each token: its word, its sentence and its position.
3. `tag_columns` finds and checks the columns of tags, by what `tagsets` knows of how tags look.
4. `sentences` makes the `Corpus`.
"""
