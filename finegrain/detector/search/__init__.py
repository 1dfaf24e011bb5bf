"""Choosing and tuning a backbone for a user's pictures."""
