"""Scores from the curvature of the loss."""
