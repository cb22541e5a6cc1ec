"""What the model `Annotators` says of a crowd, for the classifier, the tagger and the segmenter.

The model itself is in `ambigp.models.annotators`, which explains its words: an item's *readings*
are the classes that people perceive in it, and the *link* ties those to its true class. Read these
files in this order:

1. `posterior` fits the model, by the quick `EM` of `method` or by NUTS, and gives the true classes.
2. `reliability` turns those into the table of annotators that every estimator shows.
3. `planning` chooses which items need another vote, and from whom.
4. `fields` joins the votes to a random field, for tokens and pixels.
"""
