"""Validated settings, registries of named classes, and lineages."""
