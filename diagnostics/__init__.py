"""Judging fits once they are made, and showing the results.

Each public function answers one question. Start with `draws`, which says what they all take and
draws from any kind of posterior. Then read them in this order:

1. `diagnose`, in `trust`: did the inference work?
2. `to_arviz`, in `export`: what do ArviZ's own checks make of the posterior?
3. `loo`, in `leave_one_out`: how well does the model predict an item that it has not seen?
   `leave_groups_out` does the same for whole groups.
4. `compare`, in `comparison`: which of several fits is best? Its held-out scores are in `metrics`.
5. `write_report`, in `report`: the comparison and the verdicts on one HTML page, with `plots`.

`audit_page` and `review_page` stand apart. They write the pages on which people review labels.
"""

from ambigp.diagnostics.comparison import compare
from ambigp.diagnostics.export import to_arviz
from ambigp.diagnostics.leave_one_out import loo
from ambigp.diagnostics.report import write_report
from ambigp.diagnostics.trust import Verdict, diagnose

__all__ = ["Verdict", "compare", "diagnose", "loo", "to_arviz", "write_report"]
