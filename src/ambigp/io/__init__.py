"""Read users' data, and write results that can be read back.

A reader checks what it can, and where two readings remain, its error names both. It uses each
record of a file or counts it with a reason, in an `account`; `messages` logs that account, and
warns of doubts. Read the rest in this order:

1. `tables` turns bytes into a `Table` of cells, and knows nothing of what they mean.
2. `names`, `tags` and `categories` say when two spellings are one thing, `ids` finds a table's
   column of item ids, and `words` cuts a text into words.
3. `exports` recognises the table of an annotation tool, and says what its columns are.
4. `features`, `votes` and `sequences` make the estimators' inputs from a table or an export.
   `images` does so for pictures and masks.
5. `labelled`, `raw` and `reviews` put those together: an export's inputs with its votes, texts
   or images by id, and gold labels with how they were picked.

`atomic` writes a file whole or not at all, and `collector` speeds up the parsing of large JSON.
Throughout, `source` is what messages call the data: a file's path, or an argument's name.
"""
