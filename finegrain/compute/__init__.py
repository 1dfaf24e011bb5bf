"""Devices, processes that work together, and tensors in memory and on disk."""
