"""Verdicts in the forms that other tools take."""
