"""From recipe files to checked plans."""
