"""A detector: making it, storing it, and its verdicts."""
