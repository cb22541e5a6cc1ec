"""The label audit: each item's true class, each annotator's reliability, and how well they agree.

Read `result` first: its `Audit` says what a user gets. Then follow how that is made:

1. `crowd` fits the model of annotators to the votes. For a classifier, `features` gives that model
   what the GP expects of each item.
2. `assemble` turns the posterior into the tables. It adds the descriptive figures of `agreement`,
   `blocs` and `judges`, and the notes of `doubts`.
3. `page` writes an audit as HTML, and `plan` chooses the next round of votes from it.
"""
