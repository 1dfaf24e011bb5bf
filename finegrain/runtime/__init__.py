"""What any command needs: errors, progress, locks, atomic writes, hashes and paths."""
