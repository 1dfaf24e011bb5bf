"""Methods that give several predictions for each image."""
