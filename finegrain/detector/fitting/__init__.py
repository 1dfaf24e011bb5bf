"""From an embedder, examples and settings to a detector, with an estimate of how good it is."""
