"""A run's folder, and the tables that are made from its scores."""
