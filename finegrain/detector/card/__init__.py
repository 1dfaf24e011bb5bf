"""A detector's estimate in words, and as a page to hand to a colleague."""
