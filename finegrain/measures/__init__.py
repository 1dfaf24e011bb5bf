"""Metrics and their intervals, as pure functions. In every score, higher means more unusual."""
