"""What a run leaves behind, which is read without torch."""
