"""Thresholds, verdicts and the exported bundle."""
