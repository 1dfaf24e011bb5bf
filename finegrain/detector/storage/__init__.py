"""A detector's folder."""
