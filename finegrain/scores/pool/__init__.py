"""Learning from unlabelled pictures. A new class shows among them as a crowd that holds no labelled picture."""
