"""Finding new classes in a batch."""
