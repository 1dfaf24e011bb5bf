"""Split-Ensemble."""
