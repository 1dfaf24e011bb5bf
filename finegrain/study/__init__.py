"""Comparing methods on held-out classes."""
