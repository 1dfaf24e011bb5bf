"""Box formats, one per file."""
