"""The experiments that measure accuracy and calibration."""
