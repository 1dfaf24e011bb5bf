"""Dividing a hierarchy's pictures into known, held-out and foreign sets."""
