"""Metrics and intervals, as pure functions that need no torch."""
