"""Running a network over images, and the cache of frozen features."""
