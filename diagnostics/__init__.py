"""Judging fits once they are made, and showing the results.

Each public function answers one question. Read them in this order:

1. `diagnose`, in `trust`: did the inference work?
2. `loo`, in `leave_one_out`: how well does the model predict an item that it has not seen?
   `leave_groups_out` does the same for whole groups.
3. `compare`, in `comparison`: which of several fits is best? Its held-out scores are in `metrics`.
4. `write_report`, in `report`: all of those on one HTML page, with the figures of `plots`.
5. `to_arviz`, in `export`: the posterior for ArviZ's own checks, from the samples of `draws`.

`audit_page` and `review_page` stand apart. They write the pages on which people review labels.
"""

from ambigp.diagnostics.comparison import compare
from ambigp.diagnostics.export import to_arviz
from ambigp.diagnostics.leave_one_out import loo
from ambigp.diagnostics.report import write_report
from ambigp.diagnostics.trust import Verdict, diagnose

__all__ = ["Verdict", "compare", "diagnose", "loo", "to_arviz", "write_report"]
