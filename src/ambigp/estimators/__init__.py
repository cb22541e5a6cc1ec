"""Estimators: they scale features, choose defaults and remember class names."""
