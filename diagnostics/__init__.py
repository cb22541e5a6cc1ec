"""ArviZ export, trust checks, calibration, comparison and reports."""
