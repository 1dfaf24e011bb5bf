"""Plumbing that knows nothing of pictures or detectors."""
