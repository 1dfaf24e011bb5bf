"""Carrying plans out, here or on a cluster."""
