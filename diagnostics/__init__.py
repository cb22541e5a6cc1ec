"""ArviZ export, trust checks, calibration, comparison and reports."""

from ambigp.diagnostics.comparison import compare
from ambigp.diagnostics.export import to_arviz
from ambigp.diagnostics.leave_one_out import loo
from ambigp.diagnostics.report import write_report
from ambigp.diagnostics.trust import Verdict, diagnose

__all__ = ["Verdict", "compare", "diagnose", "loo", "to_arviz", "write_report"]
