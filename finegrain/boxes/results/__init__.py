"""Verdicts on boxes, in the formats of other programs."""
