"""Carrying out plans, here or on Slurm."""
