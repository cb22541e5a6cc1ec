"""Crowd votes in one form, whichever form they arrive in.

A vote travels one way:

1. `files.read_votes` and `memory.as_votes` get a `Table` from `ambigp.io.tables`.
2. `recognise` describes that table as one of the `forms`: labels, long or wide. It finds the
   columns' `roles` and each row's item (`rows`), settles a file's `spelling`, and tells a `wide`
   table from `counts`.
3. `build` turns the form into `Votes`.
4. `container` defines `Votes`, which knows nothing of tables. It holds integer codes, which
   `labels` makes of names, and `items` of ids.

An annotation tool's layout is known beforehand, so `exported` takes the place of step 2.
`rounds` joins the votes of several files, and `alone` serves votes that come without features.
"""

from ambigp.io.votes.container import Votes

__all__ = ["Votes"]
