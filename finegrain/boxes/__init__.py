"""Boxes in whole frames: their files, and how they are cut out."""
