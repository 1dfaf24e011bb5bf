"""Backbones: images from 0 to 1 in, one feature vector each out."""
