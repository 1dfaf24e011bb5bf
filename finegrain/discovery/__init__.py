"""Finding new classes in a batch of pictures."""
