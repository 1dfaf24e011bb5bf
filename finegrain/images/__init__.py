"""Pixels: the decoded store, augmentation, and training batches."""
